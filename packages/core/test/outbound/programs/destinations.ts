// Prints the heap's size after many distinct services, ten times as many, and some with long URLs.
import { RetryBudget } from '../../../src/outbound/budget';

const budget = new RetryBudget();
let services = 0;

function heapAfter(count: number) {
  while (services < count) budget.recordCall(`https://host-${services++}.test`);
  gc!();
  return process.memoryUsage().heapUsed;
}

const early = heapAfter(20_000);
const late = heapAfter(200_000);
for (let host = 0; host < 5000; host++) {
  budget.recordCall(new URL(`https://host-${host}.example.test/${'x'.repeat(16_000)}`).origin);
}
console.log(JSON.stringify({ early, late, afterLongUrls: heapAfter(0) }));

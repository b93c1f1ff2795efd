import './timers';
import type { AddressInfo } from 'node:net';
import { createServer, onEvent } from 'timebound';
import { SERVICES } from '../plan';
import type { Inspection, Question } from '../protocol';
import { APPS } from './apps';
import { watchLeftovers } from './leftovers';
import { findings, note, setup } from './record';
import { witness } from './visit';

onEvent((event) => {
  // The budget is checked on the calls between services.
  if ('attempt' in event && event.service.endsWith(`:${setup.storePort}`)) return;
  if (event.type === 'retry.refused') note(`${event.type}: ${event.reason}`);
  else if (event.type === 'request.expired') note(`${event.type}: ${event.stage}`);
  else note(event.type);
});

const app = APPS[SERVICES[setup.hop] as keyof typeof APPS]();
const server = createServer(app).prependListener('request', witness);

// However the run ends, its services end with it.
process.on('disconnect', () => process.exit());
process.on('message', (question: Question) => {
  const inspection: Inspection = {
    findings,
    leftovers: leftovers(),
    heapBytes: question === 'weigh' ? liveHeapBytes() : undefined,
  };
  process.send?.(inspection);
});
server.on('listening', () => process.send?.((server.address() as AddressInfo).port));
server.listen(0, '127.0.0.1');
const leftovers = watchLeftovers(server);

function liveHeapBytes(): number {
  (gc as NodeJS.GCFunction)();
  return process.memoryUsage().heapUsed;
}

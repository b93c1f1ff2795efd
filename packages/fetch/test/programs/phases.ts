// Prints how a call ends when each phase stalls under the limits of an undici Agent.
import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { RetryBudget } from '../../../core/src';
import { deadlineFetch } from '../../src';

const undiciPackage = process.argv[2]!;
const { Agent, setGlobalDispatcher } = require(undiciPackage);
setGlobalDispatcher(new Agent({ connectTimeout: 100, headersTimeout: 100, bodyTimeout: 100 }));

async function stall(server: net.Server, scheme: string, method: string) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `${scheme}://127.0.0.1:${(server.address() as net.AddressInfo).port}`;
  const budget = new RetryBudget();
  const code = await deadlineFetch({ attempts: 2, budget })(url, { method })
    .then((response) => response.text())
    .catch((error) => error.cause.code);
  return { code, retries: budget.snapshot()[0]!.retries };
}

void Promise.all([
  stall(net.createServer(), 'https', 'POST'),
  stall(http.createServer(), 'http', 'GET'),
  stall(http.createServer(), 'http', 'POST'),
  stall(
    http.createServer((_req, res) => res.write('.')),
    'http',
    'GET',
  ),
]).then(([handshake, headersOfGet, headersOfPost, body]) => {
  process.stdout.write(JSON.stringify({ handshake, headersOfGet, headersOfPost, body }), () =>
    process.exit(),
  );
});

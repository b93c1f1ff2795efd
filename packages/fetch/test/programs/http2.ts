// Prints how a GET and a POST end when an HTTP/2 server gives up their first stream in each way.
import { once } from 'node:events';
import http2 from 'node:http2';
import type { AddressInfo } from 'node:net';
import axios from 'axios';
import { Agent, setGlobalDispatcher } from 'undici';
import { deadlineInterceptor } from '../../../axios/src';
import { RetryBudget } from '../../../core/src';
import { certificate } from '../../../core/test/support/certificate';
import { deadlineFetch } from '../../src';

const { NGHTTP2_CANCEL, NGHTTP2_NO_ERROR } = http2.constants;

const FAULTS: Record<string, (stream: http2.ServerHttp2Stream) => void> = {
  cancelled: (stream) => stream.close(NGHTTP2_CANCEL),
  closed: (stream) => stream.close(NGHTTP2_NO_ERROR),
  sessionLost: (stream) => stream.session!.destroy(),
};

const CLIENTS: Record<string, (url: string, method: string) => Promise<{ status: number }>> = {
  fetch: (url, method) => deadlineFetch({ budget: new RetryBudget() })(url, { method }),
  axios(url, method) {
    const client = axios.create({ adapter: 'fetch' });
    client.interceptors.request.use(deadlineInterceptor({ budget: new RetryBudget() }));
    return client({ url, method });
  },
};

async function main() {
  const pems = await certificate();
  setGlobalDispatcher(new Agent({ allowH2: true, connect: { ca: pems.cert } }));
  const results: Record<string, string[]> = {};
  for (const [name, fault] of Object.entries(FAULTS)) {
    for (const send of Object.values(CLIENTS)) {
      for (const method of ['GET', 'POST']) {
        let streams = 0;
        const server = http2.createSecureServer(pems).on('stream', (stream) => {
          stream.on('error', () => {});
          if (++streams === 1) fault(stream);
          else stream.respond({ ':status': 200 }, { endStream: true });
        });
        await once(server.listen(0, '127.0.0.1'), 'listening');
        const url = `https://127.0.0.1:${(server.address() as AddressInfo).port}`;
        const { status = 'failed' } = await send(url, method).catch(() => ({}) as never);
        (results[name] ??= []).push(`${method} ${status} after ${streams}`);
      }
    }
  }
  process.stdout.write(JSON.stringify(results), () => process.exit());
}

void main();

import axios from 'axios';
import { deadlineInterceptor } from '../../../axios/src';
import { deadlineFetch } from '../../../fetch/src';
import { RetryBudget } from '../../src';
import { startProxiedServer } from '../support/proxy';
import { afterTest, failureOf } from '../support/servers';

type Target = Awaited<ReturnType<typeof startProxiedServer>>;
type Send = (target: Target, method: string, timebound?: boolean) => Promise<number>;

const createOptions = () => ({ backoff: { baseMs: 1, maxMs: 2 }, budget: new RetryBudget() });

const sendWithAxios: Send = async ({ origin, agent }, method, timebound = true) => {
  const client = axios.create({ httpsAgent: agent });
  if (timebound) client.interceptors.request.use(deadlineInterceptor(createOptions()));
  return (await client.request({ url: origin, method })).status;
};

function createFetchSender(undiciName: string): Send {
  return async ({ origin, proxyOrigin, cert }, method, timebound = true) => {
    const undici = require(undiciName);
    const dispatcher = new undici.ProxyAgent({ uri: proxyOrigin, requestTls: { ca: cert } });
    afterTest(() => dispatcher.destroy());
    // Under Jest, Node's fetch converts some errors of a dispatcher from another realm to strings.
    const spy = jest.spyOn(globalThis, 'fetch').mockImplementation(undici.fetch);
    afterTest(() => spy.mockRestore());
    const send = timebound ? deadlineFetch(createOptions()) : fetch;
    const response = await send(origin, { method, dispatcher } as RequestInit);
    await response.text();
    return response.status;
  };
}

describe.each([
  ['axios with proxyEnv', sendWithAxios],
  ['fetch with the ProxyAgent of undici 7', createFetchSender('undici7')],
  ['fetch with the ProxyAgent of undici 8', createFetchSender('undici')],
])('%s', (_name, send) => {
  test('fails on a 503 to CONNECT without timebound', async () => {
    const target = await startProxiedServer([503]);
    await failureOf(send(target, 'GET', false));
    expect([target.getConnectCount(), target.methods]).toEqual([1, []]);
  });

  test.each([
    ['GET', 503],
    ['GET', 502],
    ['GET', 'close'],
    ['POST', 503],
    ['POST', 'close'],
  ] as const)('retries a %s whose CONNECT got %s', async (method, failure) => {
    const target = await startProxiedServer([failure]);
    expect(await send(target, method)).toBe(200);
    expect([target.getConnectCount(), target.methods]).toEqual([2, [method]]);
  });

  test.each([403, 407])('does not retry a GET whose CONNECT got %i', async (status) => {
    const target = await startProxiedServer([status]);
    await failureOf(send(target, 'GET'));
    expect([target.getConnectCount(), target.methods]).toEqual([1, []]);
  });
});

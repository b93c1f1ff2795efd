import http from 'node:http';
import { afterTest, recordEvents, sleep } from '../support/servers';

let services = 0;

/** A path of this test's own, since the limits of earlier tests may not have been lifted yet. */
export const newPath = () =>
  `/orders${'abcdefghijklmnopqrstuvwxyz'.repeat(9).slice(0, ++services)}`;

/** The door's events about `path`, and the requests for it that were shed. */
export function watchDoor(path: string) {
  const events = recordEvents({ door: true });
  const about = (type: string) => () =>
    events.filter((e) => e.type === type && e.routes.some((r: string) => r.includes(path)));
  const shed = () => events.filter((e) => e.stage === 'queued' && e.path.startsWith(path));
  return { limited: about('door.limited'), lifted: about('door.lifted'), shed };
}

/** Sends requests on kept-alive connections, and gives their statuses; 0 if there was none. */
export function client(origin: string) {
  const agent = new http.Agent({ keepAlive: true });
  afterTest(() => agent.destroy());
  const one = (path: string, options: http.RequestOptions = {}) =>
    new Promise<number>((resolve) => {
      http
        .request(origin + path, { agent, ...options }, (res) => resolve(res.resume().statusCode!))
        .on('error', () => resolve(0))
        .end();
    });
  const many = (count: number, path: string, options?: http.RequestOptions) =>
    Promise.all(Array.from({ length: count }, () => one(path, options)));
  return { one, many };
}

/** Calls `send` every `everyMs` until `enough`, and then waits for all that it has sent. */
export async function keepSending<T>(send: () => Promise<T>, enough: () => unknown, everyMs = 20) {
  const sent = [];
  for (let left = 1000; !enough(); left--) {
    if (left === 0) throw new Error(`Still false: ${enough}`);
    sent.push(send());
    await sleep(everyMs);
  }
  return Promise.all(sent);
}

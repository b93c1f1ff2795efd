import http from 'node:http';
import axios from 'axios';
import { deadlineInterceptor } from '../../../axios/src';
import { serve } from './servers';

export const client = axios.create({ proxy: false });
client.interceptors.request.use(deadlineInterceptor());

/** A service that knows no deadlines. It answers `/name?ms=n` after n ms, and `?ms=never` never. */
export async function backend() {
  const seen: { path: string; headers: http.IncomingHttpHeaders; outcome?: string; at?: number }[] =
    [];
  const url = await serve((req, res) => {
    const { pathname, searchParams } = new URL(req.url!, 'http://backend');
    const hit: (typeof seen)[number] = { path: pathname, headers: req.headers };
    seen.push(hit);
    req.resume();
    res.on('close', () => {
      Object.assign(hit, { outcome: res.writableEnded ? 'done' : 'cut', at: performance.now() });
    });
    const ms = searchParams.get('ms');
    if (ms !== 'never') setTimeout(() => res.end(pathname), Number(ms));
  });
  return { url, seen, paths: () => seen.map(({ path }) => path) };
}

/** A POST by a client that timebound has no adapter for. */
export function plainPost(url: string) {
  return new Promise((resolve, reject) => {
    http
      .request(url, { method: 'POST' }, (res) => res.resume().on('end', resolve))
      .on('error', reject)
      .end();
  });
}

import { setLimit, waitForTimeoutResponse } from '../support/frameworks';
import { serve } from '../support/servers';

type Visit = Parameters<typeof setLimit>[0];

/**
 * A service that answers each call with its path. A call to `outlasting(visit, path)` uses up that
 * request's time as it arrives, and is answered after the 504. One to `hanging` is never answered.
 */
export async function callee() {
  const seen: { path: string; outcome?: 'done' | 'cut' }[] = [];
  const slow = new Map<string, { visit: Visit; answers: boolean }>();
  const url = await serve((req, res) => {
    const hit: (typeof seen)[number] = { path: req.url! };
    seen.push(hit);
    req.resume();
    res.on('close', () => (hit.outcome = res.writableEnded ? 'done' : 'cut'));
    const { visit, answers } = slow.get(hit.path) ?? {};
    if (!visit) return res.end(hit.path);
    if (answers) void waitForTimeoutResponse(visit).then(() => res.end(hit.path));
    setLimit(visit, 1);
  });
  const slowUrl =
    (answers: boolean) =>
    (visit: Visit, path = '/slow') => {
      slow.set(path, { visit, answers });
      return url + path;
    };
  const paths = () => seen.map(({ path }) => path);
  return { url, seen, paths, outlasting: slowUrl(true), hanging: slowUrl(false) };
}

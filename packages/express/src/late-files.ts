// `sendFile` finds that the response is over, and calls back without having touched it. Middleware that
// refuses with a file would then see no reply of its own, and might go on.

import type { ServerResponse } from 'node:http';

type Response = ServerResponse & { sendFile?: (...args: never[]) => unknown };

/** Makes a file that is sent after our reply count as the end of the handler's. */
export function endOnLateFile(res: Response | undefined): void {
  const sendFile = res?.sendFile;
  if (!res || !sendFile) return;
  Object.assign(res, { sendFile: (...args: never[]) => sendFile.apply(res.end(), args) });
}

// Fastify starts the next hook, or the handler, unless `reply.sent` is true, and that getter returns
// `res.writableEnded`. A hook that refuses a request may wait for the response to finish, and the
// timeout response ends that wait. So Fastify must read the real value, or the handler would run.
//
// A Fastify app that is mounted under another adapter leaves no mark on `req` or `res` before its
// handler starts. The call stack is the only evidence that belongs to the request.

/** Whether the code that is reading a property through `getter` is Fastify's `reply.sent`. */
export function isReadByFastify(getter: () => unknown): boolean {
  const { prepareStackTrace, stackTraceLimit } = Error;
  const trace: { stack?: unknown } = {};
  try {
    // `Reflect.set` does not throw under --frozen-intrinsics.
    Reflect.set(Error, 'stackTraceLimit', 1);
    Reflect.set(Error, 'prepareStackTrace', getReaderName);
    Error.captureStackTrace(trace, getter);
    // With frozen intrinsics this is the default text, in which the frame is `get [as sent]`.
    return /^sent$|^.*\n.*\[as sent\]/.test(String(trace.stack));
  } finally {
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
    Reflect.set(Error, 'prepareStackTrace', prepareStackTrace);
  }
}

/** A property name survives a bundler and a minifier, unlike a file name or a function name. */
function getReaderName(_error: Error, [reader]: NodeJS.CallSite[]): string | null | undefined {
  return reader?.getMethodName();
}

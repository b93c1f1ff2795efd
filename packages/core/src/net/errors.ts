/**
 * The step of a connection's life that took too long.
 *
 * - `connect`: looking up the host and connecting. No byte of the request was sent.
 * - `tls`: the TLS handshake. No byte of the request was sent.
 * - `responseHeader`: waiting for the response. The server may have acted on the request.
 * - `write`: on a server, waiting for the client to take more of a response.
 */
export type ConnectionPhase = 'connect' | 'tls' | 'responseHeader' | 'write';

/** A limit of `createAgents`, or the `writeMs` of `createServer`, ran out. */
export class ConnectionTimeoutError extends Error {
  override name = 'ConnectionTimeoutError';
  /** The code that Node gives to a connection that the operating system timed out. */
  code = 'ETIMEDOUT';
  /** The step that took too long. */
  readonly phase: ConnectionPhase;
  /** How long it was allowed. */
  readonly limitMs: number;

  constructor(phase: ConnectionPhase, limitMs: number) {
    super(`Connection timed out in the ${phase} phase: ${phase}Ms of ${limitMs} ms ran out`);
    this.phase = phase;
    this.limitMs = limitMs;
  }
}

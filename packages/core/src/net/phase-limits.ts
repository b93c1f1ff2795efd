import type { ClientRequest } from 'node:http';
import type { Socket } from 'node:net';
import { type Alarm, alarmAt } from '../deadline/alarm';
import { now } from '../deadline/clock';
import { type ConnectionPhase, ConnectionTimeoutError } from './errors';

/**
 * A limit is timed in steps, so that a stall of our own loop uses up only one of them. A phase may
 * need several turns of the loop, as a lookup and then a connect do, however quick the peer is.
 */
const STEPS = 10;

/** Times one phase after another, and reports the one that outlasts its limit. */
class PhaseTimer {
  private alarm: Alarm | undefined;
  private lastChance: NodeJS.Immediate | undefined;

  constructor(private readonly onTimeout: (error: ConnectionTimeoutError) => void) {}

  start(phase: ConnectionPhase, limitMs: number): void {
    this.stop();
    const expire = (): void => this.onTimeout(new ConnectionTimeoutError(phase, limitMs));
    // After a blocked loop, timers run before I/O. Read what has arrived before blaming the peer.
    let steps = 0;
    const onAlarm = (): void => {
      if (steps++ < STEPS) this.alarm = alarmAt({ onAlarm }, now() + limitMs / STEPS);
      else this.lastChance = setImmediate(expire);
    };
    onAlarm();
  }

  readonly stop = (): void => {
    this.alarm?.cancel();
    clearImmediate(this.lastChance);
  };
}

/**
 * Limits the connect of a new socket and then, given `tlsMs`, its handshake. Node holds back a
 * request's bytes until the very callback that ends the last of these phases, so a socket that is
 * destroyed here has sent none of them.
 *
 * @returns A function that lifts the limits.
 */
export function limitOpening(socket: Socket, connectMs: number, tlsMs?: number): () => void {
  const timer = new PhaseTimer((error) => socket.destroy(error));
  const onConnect = tlsMs === undefined ? timer.stop : (): void => timer.start('tls', tlsMs);
  if (socket.connecting) timer.start('connect', connectMs);
  socket.once('connect', onConnect).once('secureConnect', timer.stop).once('close', timer.stop);
  return timer.stop;
}

/** Limits the wait from the last byte of a request to the end of its response's headers. */
export function limitResponseHeader(req: ClientRequest & { res?: unknown }, limitMs: number): void {
  // Listening for `response` would stop Node from discarding a response that nobody else wants.
  const timer = new PhaseTimer((error) => {
    if (!req.res) req.destroy(error);
  });
  req.once('close', timer.stop).once('finish', () => {
    if (!req.res && !req.destroyed) timer.start('responseHeader', limitMs);
  });
}

import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import type { TLSSocket } from 'node:tls';
import type { Method } from '../../../support/patch';
import { type NullSink, redirectWrites } from './null-sink';

/** Node no longer reports these once the connection has closed. */
const CONNECTION_FIELDS = [
  'remoteAddress',
  'remoteFamily',
  'remotePort',
  'localAddress',
  'localPort',
  'encrypted',
  'authorized',
];

const CONNECTION_GETTERS = ['address', 'getCipher', 'getPeerX509Certificate', 'getProtocol'];

/** A view of `req.socket` that is open until `sink` closes, and cannot disturb the real connection. */
export function createSocketView(req: IncomingMessage, sink: NullSink, extra?: object): Socket {
  const { socket } = req;
  const ignore = (): Socket => view;
  const overrides = {
    ...snapshotConnection(socket),
    ...extra,
    destroySoon: (): unknown => sink.end(),
    resetAndDestroy: (): unknown => sink.destroy(),
    setKeepAlive: ignore,
    setNoDelay: ignore,
    setTimeout: ignore,
    // Body parsers assume that the body of an unreadable socket has been read.
    get readable(): boolean {
      return req.readable || (req.httpVersionMajor < 2 && !sink.destroyed);
    },
  };
  const view = redirectWrites(socket, sink, overrides);
  return view;
}

function snapshotConnection(socket: Socket): Record<string, unknown> {
  const snapshot: Record<string, unknown> = {};
  for (const name of CONNECTION_FIELDS) snapshot[name] = Reflect.get(socket, name);
  for (const name of CONNECTION_GETTERS) {
    const value = (Reflect.get(socket, name) as Method | undefined)?.call(socket);
    if (name in socket) snapshot[name] = (): unknown => value;
  }
  if ('getPeerCertificate' in socket) {
    const leaf = (socket as TLSSocket).getPeerCertificate();
    const chain = (socket as TLSSocket).getPeerCertificate(true);
    snapshot.getPeerCertificate = (isDetailed?: boolean): object => (isDetailed ? chain : leaf);
  }
  return snapshot;
}

// Any caller can cause our errors, with a short header or a closed tab, so Fastify must not log them.

import type { FastifyReply } from 'fastify';
import { lifecycleOf } from '../../core/src/http';

type Log = FastifyReply['log'];

const LEVELS = new Set<unknown>(['error', 'warn', 'info']);

/** What Fastify says of any stream that is sent after our 504. */
const LATE_STREAM = /writeHead in stream mode/;

const filtered = new WeakSet<Log>();

/** Drops from `reply.log` the lines that only repeat that the request was given up. */
export function filterLog(reply: FastifyReply): void {
  const { log } = reply;
  const lifecycle = lifecycleOf(reply.request.raw);
  if (!lifecycle || filtered.has(log)) return;
  const isExplained = (line: unknown): boolean =>
    typeof line === 'string'
      ? lifecycle.answered && LATE_STREAM.test(line)
      : lifecycle.explains((line as { err?: unknown } | undefined)?.err);

  reply.log = new Proxy(log, {
    get(_log, key): unknown {
      const member: unknown = Reflect.get(log, key);
      if (typeof member !== 'function') return member;
      return (...line: unknown[]): unknown =>
        LEVELS.has(key) && isExplained(line[0]) ? undefined : member.apply(log, line);
    },
  });
  filtered.add(reply.log);
}

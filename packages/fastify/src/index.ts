import type { FastifyPluginCallback } from 'fastify';
import {
  type Deadline,
  type DeadlineOptions,
  lifecycleOf,
  type TimeoutReply,
} from '../../core/src/http';
import { Chain } from './chain';
import { followHandlers } from './handlers';
import { filterLog } from './log';
import { onPayload } from './payload';
import { entriesOf } from './routes';

export type { DeadlineOptions, TimeoutReply };

declare module 'fastify' {
  interface FastifyRequest {
    /** The request's deadline, once the plugin's hook has run. */
    deadline: Deadline;
  }
  interface FastifyContextConfig {
    /** Replaces, for this route, the options of the `deadline` plugin that it names. */
    deadline?: Partial<DeadlineOptions>;
  }
}

const plugin: FastifyPluginCallback<DeadlineOptions> = (app, options, done) => {
  let entryFor: ReturnType<typeof entriesOf>;
  try {
    entryFor = entriesOf(app, options);
  } catch (error) {
    return done(error as Error);
  }
  followHandlers();
  if (!app.hasRequestDecorator('deadline')) app.decorateRequest('deadline');
  /** By encapsulated context. One that was made before the plugin may have hooks of its own. */
  const isFirstIn = new Map<object, boolean>();
  app.addHook('onRequest', function timebound(request, reply, next) {
    // The request that `injectWS()` makes up is no stream, and lacks Node's mark of an upgrade.
    if (!request.raw.on) Object.assign(request.raw, { upgrade: true });
    if (!isFirstIn.has(this)) isFirstIn.set(this, firstHookOf(this) === timebound);
    const chain = Chain.of(reply) ?? new Chain(reply);
    chain.start(entryFor(request.routeOptions.config.deadline), isFirstIn.get(this) === true, next);
  });
  app.addHook('onSend', (_request, reply, payload, next) => next(null, onPayload(reply, payload)));
  app.addHook('onError', (request, reply, error, next) => {
    lifecycleOf(request.raw)?.onError(error);
    filterLog(reply);
    next();
  });
  done();
};

/** Fastify has no public list of hooks. Should this one go, no hook is taken for the first. */
function firstHookOf(context: object): unknown {
  const key = Object.getOwnPropertySymbols(context).find(
    (one) => one.description === 'fastify.hooks',
  );
  return key && (Reflect.get(context, key) as { onRequest?: unknown[] }).onRequest?.[0];
}

/**
 * A Fastify plugin that gives each request a deadline: the smaller of `limitMs` and what its caller
 * has left. At expiry the request is answered 504 and its work is cancelled. Register it after the
 * plugins whose headers belong on every reply, such as CORS.
 *
 * Callbacks among the options are given Node's request, `request.raw`.
 *
 * @example
 * app.register(deadline, { limitMs: 2000 });
 * app.post('/reports', { config: { deadline: { limitMs: 30_000 } } }, buildReport);
 */
export const deadline: FastifyPluginCallback<DeadlineOptions> = Object.assign(plugin, {
  // The hooks apply where the plugin is registered, and not only inside it.
  [Symbol.for('skip-override')]: true,
  [Symbol.for('fastify.display-name')]: 'timebound',
  [Symbol.for('plugin-meta')]: { name: 'timebound', fastify: '5.x' },
});

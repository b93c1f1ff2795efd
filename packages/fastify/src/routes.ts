// A route's own options, checked when the app starts. A plugin loads later than the routes that
// follow its `register()`, too late for an `onRoute` hook, so those are noted as they are declared.

import { subscribe } from 'node:diagnostics_channel';
import type { FastifyInstance } from 'fastify';
import { createEntry, type DeadlineOptions, type Enter } from '../../core/src/http';

type RouteOptions = Partial<DeadlineOptions>;

/** By server, which all the encapsulated contexts of an app have in common. */
const declared = new WeakMap<object, [FastifyInstance, RouteOptions][]>();

subscribe('fastify.initialization', (message) => {
  const { fastify } = message as { fastify: FastifyInstance };
  const routes: [FastifyInstance, RouteOptions][] = [];
  declared.set(fastify.server, routes);
  fastify.addHook('onRoute', function ({ config }) {
    if (config?.deadline !== undefined) routes.push([this, config.deadline]);
  });
});

/** Checks `options`, and those of every route under `app`. Returns the way to find a route's entry. */
export function entriesOf(
  app: FastifyInstance,
  options: DeadlineOptions,
): (route: RouteOptions | undefined) => Enter {
  const entries = new Map<unknown, Enter>([[undefined, createEntry(options)]]);
  function entryFor(route: RouteOptions | undefined): Enter {
    if (!entries.has(route)) {
      // What is no object, such as a bare number, is passed on to be refused.
      const isObject = typeof route === 'object' && route !== null;
      entries.set(route, createEntry(isObject ? { ...options, ...route } : (route as never)));
    }
    return entries.get(route) as Enter;
  }

  for (const [owner, route] of declared.get(app.server) ?? []) {
    if (owner === app || Object.prototype.isPrototypeOf.call(app, owner)) entryFor(route);
  }
  app.addHook('onRoute', ({ config }) => void entryFor(config?.deadline));
  return entryFor;
}

// The ways in which timebound changes an object that is not its own.

import { sharedKey } from './process-wide';

export type Method = (...args: unknown[]) => unknown;

/**
 * Replaces a method of `owner` with what `wrap` makes of it.
 *
 * Use it, and not `owner.method = () => ...`, on any object that lives for one request or call. V8
 * puts a function that is written that way in its old generation, where it keeps all that it can
 * reach alive until a full collection.
 */
export function patch<Own = Method>(owner: object, name: string, wrap: (own: Own) => Own): void {
  Reflect.set(owner, name, wrap(Reflect.get(owner, name) as Own));
}

/** Has `hook` stand in for each of these methods. It is given the means to call the real one. */
export function around<Owner extends object, Name extends keyof Owner & string>(
  owner: Owner,
  names: Name[],
  hook: (call: () => unknown, args: unknown[], name: Name) => unknown,
): void {
  for (const name of names) {
    patch(
      owner,
      name,
      (own) =>
        (...args): unknown =>
          hook(() => own.apply(owner, args), args, name),
    );
  }
}

export function before<Owner extends object>(
  owner: Owner,
  names: (keyof Owner & string)[],
  hook: (first: unknown) => unknown,
): void {
  around(owner, names, (call, args) => (hook(args[0]), call()));
}

export function after<Owner extends object>(
  owner: Owner,
  names: (keyof Owner & string)[],
  hook: () => unknown,
): void {
  around(owner, names, (call) => {
    const result = call();
    hook();
    return result;
  });
}

/** Makes a property read as `get` says, whatever is assigned to it. */
export function pin(owner: object, name: string, get: () => unknown): void {
  Object.defineProperty(owner, name, { get, set(): void {}, configurable: true });
}

/**
 * Returns a function that calls what `owner[name]` is now, for a patch that is about to hide it.
 * An inherited method is looked up at each call, since tracers patch drivers' prototypes at any time.
 */
export function methodUnder<Name extends string>(owner: Record<Name, Method>, name: Name): Method {
  if (Object.hasOwn(owner, name)) return owner[name].bind(owner);
  const prototype = Object.getPrototypeOf(owner) as typeof owner;
  return (...args) => prototype[name].apply(owner, args);
}

/** Marks `owner` as patched, for every installed copy. @returns Whether it was not yet. */
export function markPatched(owner: object): boolean {
  const mark = sharedKey('patched');
  return !(mark in owner) && Reflect.defineProperty(owner, mark, { value: true });
}

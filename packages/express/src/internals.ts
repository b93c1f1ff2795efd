// The parts of Express's router that its types leave out. The tests run on Express 4 and 5.

import type { IncomingMessage, ServerResponse } from 'node:http';

export type Next = (error?: unknown) => void;
export type Handler = ((...args: unknown[]) => unknown) & { stack?: Layer[] };
export type Matcher = (path: string) => { path: string; params: object } | false;
export type Dispatch = (this: Layer, req: Req, res: ServerResponse, next: Next) => void;
export type DispatchError = (this: Layer, error: unknown, ...args: Parameters<Dispatch>) => void;

/** One entry of a router or a route. Express 4 spells its methods in snake case. */
export interface Layer {
  handle: Handler;
  readonly name: string;
  /** Whether it is mounted on every path. */
  readonly slash?: boolean;
  /** What it matches with, on Express 4 and on 5. */
  readonly regexp?: RegExp & { readonly fast_slash?: boolean };
  readonly keys?: readonly { readonly name: string | number }[];
  readonly matchers?: readonly Matcher[];
  readonly route?: Route;
  /** The text that it has just matched; or, in the newest versions, the path that it was given. */
  readonly path?: string;
  readonly rawPath?: string | RegExp | (string | RegExp)[];
  handleRequest?: Dispatch;
  handleError?: DispatchError;
  handle_request?: Dispatch;
  handle_error?: DispatchError;
}

export interface Route {
  readonly path: unknown;
}

export interface Router {
  readonly stack: Layer[];
  use(handler: unknown): unknown;
}

export interface App {
  readonly parent?: App;
  readonly _router?: Router;
  readonly router?: Router;
}

export interface Req extends IncomingMessage {
  readonly app?: App;
  readonly baseUrl?: string;
  readonly route?: Route;
  next?: Next;
}

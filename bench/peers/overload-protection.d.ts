declare module 'overload-protection' {
  import type { RequestHandler } from 'express';
  import type { Middleware } from 'koa';

  function protect(framework: 'express'): RequestHandler;
  function protect(framework: 'koa'): Middleware;
  export = protect;
}

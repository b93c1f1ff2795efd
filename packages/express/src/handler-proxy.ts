// Express calls whatever `layer.handle` holds, and apps find their layers by comparing it with their
// own function. So the proxy is there only while Express reads it, and is gone before the handler runs.

import { type Invoke, invokeOnExpress4, invokeOnExpress5 } from './async-handlers';
import type { Handler, Layer } from './internals';

export class HandlerProxy {
  private readonly invoke: Invoke;
  /** The handler that `proxy` calls. An app may assign another to the layer at any time. */
  private handler: Handler | undefined;
  private proxy: Handler | undefined;
  private isErrorHandler = false;
  private isRequestHandler = false;
  private isInstalled = false;
  /** Whether `layer.handle` is an accessor, whose setter must not be given the proxy. */
  private readonly hasAccessor: boolean;

  constructor(private readonly layer: Layer) {
    this.invoke = layer.handleRequest ? invokeOnExpress5 : invokeOnExpress4;
    this.hasAccessor = !Object.getOwnPropertyDescriptor(layer, 'handle')?.writable;
    if (this.hasAccessor) this.shadowAccessor();
  }

  /** Call just before Express dispatches a request, or with `hasError` an error, to the layer. */
  install(hasError: boolean): void {
    const { layer } = this;
    if (this.isInstalled) return;
    if (layer.handle !== this.handler) this.createProxy(layer.handle);
    // Express skips a handler of the other kind, and goes straight on to the app's next one.
    if (!(hasError ? this.isErrorHandler : this.isRequestHandler)) return;
    this.isInstalled = true;
    if (!this.hasAccessor) layer.handle = this.proxy as Handler;
  }

  uninstall(): void {
    const { layer } = this;
    if (!this.isInstalled) return;
    this.isInstalled = false;
    if (layer.handle === this.proxy) layer.handle = this.handler as Handler;
  }

  private createProxy(handler: Handler): void {
    const proxy = (...args: unknown[]): unknown => {
      this.uninstall();
      return this.invoke(handler, args);
    };
    // A tracer reads the handler's name, length and properties during the dispatch.
    const { name, length } = handler;
    Object.defineProperties(proxy, { name: { value: name }, length: { value: length } });
    this.proxy = Object.setPrototypeOf(proxy, handler) as Handler;
    this.handler = handler;
    this.isErrorHandler = length === 4;
    this.isRequestHandler = length < 4;
  }

  /** The setter of express-async-errors, for one, adds a wrapper at each assignment. */
  private shadowAccessor(): void {
    const { layer } = this;
    const own = Object.getOwnPropertyDescriptor(layer, 'handle');
    const holder = Object.create(Object.getPrototypeOf(layer) as object, {
      ...(own && { handle: own }),
    }) as object;
    Reflect.defineProperty(layer, 'handle', {
      configurable: true,
      enumerable: own?.enumerable ?? false,
      get: (): unknown => (this.isInstalled ? this.proxy : Reflect.get(holder, 'handle', layer)),
      set: (handler: unknown): void => void Reflect.set(holder, 'handle', handler, layer),
    });
  }
}

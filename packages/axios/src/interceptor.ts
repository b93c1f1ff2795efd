import type { AxiosAdapter, AxiosStatic, InternalAxiosRequestConfig } from 'axios';
import {
  Call,
  type CallOptions,
  type CallSettings,
  callSettings,
  observeUndici,
  sharedKey,
} from '../../core/src/outbound';
import { AxiosTransport } from './transport';

export type Axios = AxiosStatic;

type Config = InternalAxiosRequestConfig & { deadline?: CallOptions | false };

/** On our wrapper of an adapter: what `config.adapter` was before. */
const WRAPPED = sharedKey('axios.wrapped');

/**
 * The interceptor only wraps the adapter. So the loop runs beneath all interceptors and transforms,
 * which see each call once, and time is counted when the request is really sent.
 */
export function createInterceptor(axios: Axios, options?: CallOptions): (config: Config) => Config {
  if (typeof axios.getAdapter !== 'function') {
    const got = axios.VERSION ?? 'one before 0.22';
    throw new TypeError(
      `timebound: deadlineInterceptor(): axios must be version 1.5 or later, got ${got}`,
    );
  }
  const settings = callSettings('deadlineInterceptor()', options);
  observeUndici();
  return function deadlineInterceptor(config) {
    // A resent config or a second registration must not nest one loop in another.
    const inner = unwrap(config.adapter);
    const wrapper: AxiosAdapter = (final) => {
      // Not an async function, whose three promises would each be taxed by the async context.
      try {
        return send(axios, inner, final, settings);
      } catch (error) {
        return Promise.reject(error);
      }
    };
    config.adapter = Object.assign(wrapper, { [WRAPPED]: { inner } });
    return config;
  };
}

function unwrap(adapter: Config['adapter']): Config['adapter'] {
  const tagged = adapter as Record<symbol, { inner: Config['adapter'] } | undefined> | undefined;
  const tag = tagged?.[WRAPPED];
  return tag ? tag.inner : adapter;
}

function send(
  axios: Axios,
  inner: Config['adapter'],
  config: Config,
  settings: CallSettings,
): ReturnType<AxiosAdapter> {
  config.adapter = inner;
  const getAdapter = axios.getAdapter as (name: Config['adapter'], config: Config) => AxiosAdapter;
  const adapter =
    typeof inner === 'function' ? inner : getAdapter(inner ?? axios.defaults.adapter, config);
  if (config.deadline === false) return adapter(config);
  const transport = new AxiosTransport(axios, adapter, config);
  const call = new Call(transport, callSettings('deadline', config.deadline, settings));

  const token = config.cancelToken;
  if (!token) return call.run();
  // axios has just checked that the token is not cancelled yet.
  const cancel = (reason: unknown): void => call.cancel(reason);
  token.subscribe(cancel);
  call.onEnd = (): void => token.unsubscribe(cancel);
  return call.run();
}

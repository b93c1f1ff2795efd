import type { AxiosProgressEvent, InternalAxiosRequestConfig } from 'axios';
import type { Sending } from '../../core/src/outbound';
import { copyOf, type RequestHeaders, restamp } from './headers';
import { LightSignal } from './light-signal';
import { stampingDispatcher } from './redirects';

/** The config of one attempt. Adapters write to theirs, and the original may be sent again. */
export type AttemptConfig = InternalAxiosRequestConfig & {
  /** Whether the http adapter has followed a redirect. */
  redirected?: true;
};

const SENDING = Symbol('sending');

interface Lazy {
  [SENDING]: Pick<Sending, 'signal'>;
}

/** A real signal, as an adapter may hand it to `fetch`, but only for one that reads it. */
const LAZY_SIGNAL: PropertyDescriptor & ThisType<Lazy> = {
  enumerable: true,
  configurable: true,
  get(): AbortSignal {
    return this[SENDING].signal;
  },
  set(signal: AbortSignal): void {
    this[SENDING] = { signal };
  },
};

export function attemptConfig(
  config: InternalAxiosRequestConfig,
  headers: RequestHeaders,
  sending: Sending,
  overHttp: boolean,
): AttemptConfig {
  const copy = withoutCancellation(config);
  // Should another library's adapter sit between two of our wrappers, only the outer one loops.
  copy.deadline = false;
  copy.headers = copyOf(headers);
  restamp(copy.headers, sending.stamp());
  if (sending.left.client !== Infinity) copy.timeout = Math.ceil(sending.left.client);
  copy.beforeRedirect = redirectHook(copy, sending);
  if (overHttp) adaptToHttp(copy, sending);
  else adaptToOthers(copy, sending);
  return copy;
}

/** A copy, by a loop: axios's configs have no prototype, and spreading one takes five times as long. */
function withoutCancellation(config: InternalAxiosRequestConfig): AttemptConfig {
  const source = config as unknown as Record<PropertyKey, unknown>;
  const copy: Record<PropertyKey, unknown> = {};
  for (const key of Object.keys(source)) {
    if (key !== 'signal' && key !== 'cancelToken') copy[key] = source[key];
  }
  for (const key of Object.getOwnPropertySymbols(source)) copy[key] = source[key];
  return copy as unknown as AttemptConfig;
}

/**
 * For any adapter, since a custom one may well pass the config on to the http adapter. It is not
 * written where it is assigned, or V8 would put it in the old generation, with its whole call.
 */
function redirectHook(copy: AttemptConfig, sending: Sending): AttemptConfig['beforeRedirect'] {
  const { beforeRedirect } = copy;
  return (options, ...details): void => {
    copy.redirected = true;
    beforeRedirect?.(options, ...details);
    // `href` names the target even where `hostname` names a proxy.
    const target = new URL(options.href as string);
    restamp(options.headers as Record<string, unknown>, sending.stamp(target));
  };
}

function adaptToHttp(copy: AttemptConfig, sending: Sending): void {
  const signal = new LightSignal();
  sending.onAbort = signal.abort;
  copy.signal = signal;

  // Of a buffered response, only this adapter's own timeout sees the headers arrive.
  if (sending.left.default !== Infinity && !copy.timeout && copy.responseType !== 'stream') {
    copy.timeout = Math.max(Math.ceil(sending.left.default), 1);
    sending.liftDefaultLimit();
  }
}

function adaptToOthers(copy: AttemptConfig, sending: Sending): void {
  (copy as AttemptConfig & Lazy)[SENDING] = sending;
  Object.defineProperty(copy, 'signal', LAZY_SIGNAL);

  // The fetch adapter stops listening once it has rejected, though the error may hold an open body.
  // It calls this, if it is there, in place of removing its listener.
  if (copy.responseType === 'stream') Object.assign(sending.signal, { unsubscribe(): void {} });

  // The fetch adapter may be calling a `deadlineFetch`, which must not loop as well.
  const fetchOptions: Record<string, unknown> = { ...copy.fetchOptions, deadline: false };
  copy.fetchOptions = fetchOptions;
  // A custom `env.fetch` may have a dispatcher of its own, such as a proxy, that ours would replace.
  if (sending.choosesHosts && (fetchOptions.dispatcher || !copy.env?.fetch)) {
    fetchOptions.dispatcher = stampingDispatcher(sending, fetchOptions.dispatcher);
  }

  // Here the first bytes of the body are the only sign that the headers have arrived.
  if (sending.left.default !== Infinity && copy.responseType !== 'stream') {
    const { onDownloadProgress } = copy;
    copy.onDownloadProgress = (progress: AxiosProgressEvent): void => {
      sending.liftDefaultLimit();
      onDownloadProgress?.(progress);
    };
  }
}

import type { ClientRequest } from 'node:http';
import { Readable } from 'node:stream';
import type {
  AxiosAdapter,
  AxiosError,
  AxiosResponse,
  AxiosStatic,
  InternalAxiosRequestConfig,
} from 'axios';
import {
  asOpenBody,
  type Failure,
  isDeadlineExceeded,
  isIdempotencyKey,
  isReplayable,
  type OpenBody,
  type Sending,
  type Settled,
  Transport,
  withCause,
} from '../../core/src/outbound';
import { type AttemptConfig, attemptConfig } from './attempt-config';
import { logCompactly } from './compact-error';
import { fetchConnection, httpConnection } from './connection';
import { failureOf, isClientTimeout } from './failure';
import { editedHeaders } from './headers';
import { closeRequestBody } from './request-body';
import { originOfCall, urlOf } from './url';

/** One axios call, in the call loop's terms. */
export class AxiosTransport extends Transport<AxiosResponse> {
  private readonly overHttp: boolean;
  private headers: InternalAxiosRequestConfig['headers'];
  /** The config of each attempt, in order. */
  private readonly sent: AttemptConfig[] = [];

  constructor(
    private readonly axios: AxiosStatic,
    private readonly adapter: AxiosAdapter,
    private readonly config: InternalAxiosRequestConfig,
  ) {
    // As axios reads it. One that cannot be read is passed on, for axios to reject.
    const timeoutMs = config.timeout ? parseInt(String(config.timeout), 10) : 0;
    const method = (config.method ?? 'get').toUpperCase();
    super(method, config.signal as AbortSignal | undefined, timeoutMs >= 1 ? timeoutMs : Infinity);
    this.headers = config.headers;
    this.overHttp = (adapter as { adapterName?: string }).adapterName === 'http';
  }

  override url(): URL | undefined {
    return urlOf(this.config);
  }

  origin(): string {
    return originOfCall(this.config);
  }

  override hasIdempotencyKey(): boolean {
    return isIdempotencyKey(this.config.headers.get('idempotency-key'));
  }

  override async editHeaders(edit: (headers: Headers) => unknown): Promise<void> {
    this.headers = await editedHeaders(this.headers, edit);
  }

  override isReplayable(): boolean {
    return isReplayable(this.config.data);
  }

  send(sending: Sending): Promise<AxiosResponse> {
    const { adapter } = this;
    const sent = attemptConfig(this.config, this.headers, sending, this.overHttp);
    this.sent[sending.number - 1] = sent;
    return adapter(sent);
  }

  receive(settled: Settled<AxiosResponse>, sending: Sending): Failure | undefined {
    // There is none if the user's `propagate` threw while it was being made.
    const sent = this.sent[sending.number - 1] ?? this.config;
    this.disown(settled, sent);
    return failureOf(settled, (error) =>
      this.overHttp ? httpConnection(error, sent) : fetchConnection(error),
    );
  }

  override openBody(settled: Settled<AxiosResponse>): OpenBody | undefined {
    return this.config.responseType === 'stream'
      ? asOpenBody(responseOf(settled)?.data)
      : undefined;
  }

  override withBodyCopy(
    settled: Settled<AxiosResponse>,
    copy: (body: OpenBody) => OpenBody,
  ): Settled<AxiosResponse> {
    const response = responseOf(settled) as AxiosResponse<OpenBody>;
    response.data = copy(response.data);
    return settled;
  }

  override closeRequestBody(reason: unknown): void {
    closeRequestBody(this.config.data, reason);
  }

  override errorFor(reason: Error): Error {
    const { axios, config } = this;
    if (!isDeadlineExceeded(reason))
      return logCompactly(withCause(this.cancelError(undefined), reason));
    const error = new axios.AxiosError(reason.message, undefined, config);
    this.blame(error, reason);
    return error;
  }

  override cancelError(reason: unknown): Error {
    const { axios, config } = this;
    // A cancel token's reason is already the error.
    return axios.isCancel(reason) ? reason : new axios.CanceledError(undefined, config);
  }

  override blame(error: Error, reason: Error): void {
    // `ECONNABORTED` is the one code that a leftover axios-retry does not retry.
    Object.assign(error, { code: 'ECONNABORTED', status: 504, statusCode: 504 });
    logCompactly(withCause(error, reason));
  }

  /** Makes a result read as if the caller's own config had been sent. */
  private disown(settled: Settled<AxiosResponse>, sent: AttemptConfig): void {
    const { config, clientTimeoutMs } = this;
    const response = responseOf(settled);
    if (response) response.config = config;
    const error = settled.kind === 'error' ? (settled.error as Partial<AxiosError>) : undefined;
    if (error?.config) error.config = config;
    // A short header from our caller can make a callee answer 504.
    if (error && response?.status === 504) logCompactly(error as Error);

    const shortened = clientTimeoutMs !== Infinity && sent.timeout !== clientTimeoutMs;
    if (shortened && error && isClientTimeout(error)) {
      error.message = error.message?.replace(` ${sent.timeout}ms `, ` ${clientTimeoutMs}ms `);
    }
    const body = this.overHttp && this.openBody(settled);
    if (!(body instanceof Readable)) return;
    const request = response?.request as ClientRequest | undefined;
    // The retry had less time for its headers. Its body may pause for as long as ever.
    if (shortened) request?.setTimeout(clientTimeoutMs);
    // Under `maxContentLength` the body is a wrapper, which if destroyed unread keeps the socket.
    body.once('close', () => body.readableEnded || request?.destroy());
  }
}

function responseOf(settled: Settled<AxiosResponse>): AxiosResponse | undefined {
  if (settled.kind === 'value') return settled.value;
  return (settled.error as Partial<AxiosError> | undefined)?.response;
}

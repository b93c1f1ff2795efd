import {
  asOpenBody,
  closeStream,
  type Failure,
  isFailureStatus,
  isIdempotencyKey,
  isReplayable,
  observeUndici,
  type OpenBody,
  originOfUrl,
  type Sending,
  type Settled,
  Transport,
  unanswered,
  UNKNOWN_ORIGIN,
} from '../../core/src/outbound';
import { bodyInMemory, snapshot } from './body';
import { type Fetch, membersOf } from './forward';

/** One fetch call, in the call loop's terms. */
export class FetchTransport extends Transport<Response> {
  declare readonly method: string;
  override readonly limitsBody = true;
  private readonly request: Request | undefined;
  private readonly init: RequestInit;
  /** Most calls have none, and a `Headers` is dear. */
  private headers: Headers | undefined;
  /** The body of a Request, unless it is a true stream. */
  private readonly requestBody: Promise<Blob> | undefined;

  constructor(
    private readonly forward: Fetch,
    private readonly input: string | URL | Request,
    init: RequestInit,
  ) {
    const request = typeof input === 'object' && 'method' in input ? input : undefined;
    const signal = init.signal === undefined ? request?.signal : init.signal;
    super((init.method ?? request?.method ?? 'GET').toUpperCase(), signal ?? undefined);
    this.request = request;
    // Like fetch, read the arguments now: the caller is free to change them before they are sent.
    this.input = request ?? (input as string | URL).toString();
    this.init = membersOf(init);
    if (init.body) this.init.body = snapshot(init.body);
    if (request) {
      // Any `init` resets a Request's referrer, and every attempt has one.
      this.init.referrer ??= request.referrer;
      this.init.referrerPolicy ??= request.referrerPolicy;
      if ((init.body ?? null) === null && request.body) this.requestBody = bodyInMemory(request);
    }
    const headers = init.headers ?? request?.headers;
    if (headers) this.headers = new Headers(headers);
  }

  override url(): URL | undefined {
    return URL.parse(this.href) ?? undefined;
  }

  origin(): string {
    return originOfUrl(this.href) ?? UNKNOWN_ORIGIN;
  }

  override hasIdempotencyKey(): boolean {
    return isIdempotencyKey(this.headers?.get('idempotency-key'));
  }

  override async editHeaders(edit: (headers: Headers) => unknown): Promise<void> {
    await edit((this.headers ??= new Headers()));
  }

  override isReplayable(): boolean {
    return this.requestBody !== undefined || isReplayable(this.init.body ?? this.request?.body);
  }

  send(sending: Sending): Promise<Response> {
    const stamp = sending.stamp();
    const headers = new Headers(this.headers);
    for (const [name, value] of this.headers ?? [])
      if (stamp.replaces(name, value)) headers.delete(name);
    for (const [name, value] of Object.entries(stamp.add)) headers.set(name, value);
    const init = { ...this.init, headers, signal: sending.signal };
    if (!this.requestBody) return this.forward(this.input, init);
    // Not a clone, which would lose the Request's dispatcher.
    return this.requestBody.then((body) =>
      this.forward(new Request(this.input, { body, signal: null }), init),
    );
  }

  receive(settled: Settled<Response>): Failure | undefined {
    if (settled.kind === 'error') {
      const { error } = settled;
      const { direct, reusedFrom } = observeUndici().explain(error, this.method, this.url());
      const follows = (this.init.redirect ?? this.request?.redirect ?? 'follow') === 'follow';
      return unanswered(error, { direct: direct || !follows, reusedFrom });
    }
    const { status, headers } = settled.value;
    if (!isFailureStatus(status)) return undefined;
    // A mock's response may have any headers, or none.
    const entries = Symbol.iterator in Object(headers) ? headers : [];
    return { error: undefined, status, headers: Object.fromEntries(entries) };
  }

  override openBody(settled: Settled<Response>): OpenBody | undefined {
    return settled.kind === 'value' ? asOpenBody(settled.value.body) : undefined;
  }

  override withBodyCopy(
    settled: Settled<Response>,
    copy: (body: OpenBody) => OpenBody,
  ): Settled<Response> {
    if (settled.kind === 'error') return settled;
    // A new Response would lose its URL. A clone's body fills as the original's is read.
    const value = settled.value.clone();
    copy(settled.value.body as OpenBody);
    return { kind: 'value', value };
  }

  override closeRequestBody(reason: unknown): void {
    closeStream(this.init.body ?? this.request?.body, reason);
  }

  private get href(): string {
    return this.request?.url ?? (this.input as string);
  }
}

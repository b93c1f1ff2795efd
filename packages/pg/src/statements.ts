// `client.query` answers with a promise, through a callback, or on the object that it was given.

import { shieldStreams } from '../../core/src/resource';
import { type Issuer, type Link, type Method, outcomeUnknown, Statement } from '../../sql/src';
import { cursorIn, isPausedCursor } from './cursors';
import type { Callback, PgClient, QueryConfig, ServerMessage, Submittable } from './internals';

/** The SQLSTATE of a statement that the server has cancelled. */
const QUERY_CANCELED = '57014';

/** The message of the error for pg's `query_timeout`, which has no code. */
const QUERY_TIMEOUT = 'Query read timeout';

/** Raises the warning that a cancel has ended a commit's wait for its standby. */
const REPLICATION_WAIT = 'SyncRepWaitForLSN';

const UNREPLICATED = 'the statement has committed, but may not have reached the standby';

export interface PgLink extends Link {
  readonly connection: PgClient;
  /** pg's own `query`. */
  readonly send: Method;
}

/** The text of a query, which a named statement need not repeat. */
export function textOf(config: string | QueryConfig, client: PgClient): string | undefined {
  if (typeof config === 'string') return config;
  const text = cursorIn(config).text ?? client.connection.parsedStatements[config.name ?? ''];
  return typeof text === 'string' ? text : undefined;
}

/** Reads the arguments of `client.query` as pg does. */
export function toStatement(
  link: PgLink,
  issuer: Issuer,
  config: string | QueryConfig,
  values: unknown,
  last: unknown,
): PgStatement {
  const valuesIsCallback = typeof values === 'function';
  const given = (last || (valuesIsCallback ? values : undefined)) as Callback | undefined;
  const parameters = valuesIsCallback ? undefined : values;
  const { submit, callback: inConfig } = config as QueryConfig;
  if (typeof submit === 'function') {
    return new SubmittedStatement(link, issuer, config as Submittable, given);
  }
  const callback = given || inConfig;
  if (!callback) return new PromisedStatement(link, issuer, config, parameters);
  if (typeof callback !== 'function') throw new TypeError('callback is not a function');
  const statement = new CallbackStatement(link, issuer, config, parameters, callback as Callback);
  // Older versions of pg would write our callback over the one in the config.
  if (inConfig) statement.copyConfig();
  return statement;
}

export abstract class PgStatement extends Statement<PgLink> {
  /** What `client.query` returns. */
  result: unknown;
  private text: string | undefined;

  constructor(
    link: PgLink,
    issuer: Issuer,
    protected config: string | QueryConfig,
  ) {
    super(link, issuer);
  }

  get sql(): string | undefined {
    return (this.text ??= textOf(this.config, this.link.connection));
  }

  /** pg reads a config at once, so its owner may change it for the next call while this one waits. */
  override onQueued(): void {
    super.onQueued();
    this.copyConfig();
  }

  copyConfig(): void {
    const { config } = this;
    if (typeof config === 'string' || this.holdsConnection) return;
    // Accessors and the prototype are kept for pg, and own properties for a tracer that spreads it.
    this.config = Object.create(Object.getPrototypeOf(config) as object | null, {
      ...Object.getOwnPropertyDescriptors(config),
      callback: { value: undefined, writable: true, enumerable: true, configurable: true },
    }) as QueryConfig;
  }

  onNotice({ routine }: ServerMessage): void {
    if (!this.stopReason || !this.cancellation || routine !== REPLICATION_WAIT) return;
    this.interrupt(outcomeUnknown(this.stopReason, UNREPLICATED));
  }

  onError({ code }: ServerMessage): void {
    this.failed = true;
    if (!this.stopReason || !this.cancellation || code !== QUERY_CANCELED) return;
    this.cancellation.confirm();
    this.blame(this.stopReason);
  }

  /** A cursor has got the rows that it asked for. Its quick reads would slip between the cancels. */
  onPause(): void {
    if (this.stopReason && this.cancellable) this.cut(this.stopReason);
  }

  override fail(error: Error): void {
    if (error.message === QUERY_TIMEOUT) this.onDriverTimeout(error);
    super.fail(error);
  }

  /** The result of a statement that had nothing left to do. */
  protected emptyResult(): object {
    const command = this.traits.at(-1)?.includes('rollsBack') ? 'ROLLBACK' : null;
    return { command, rowCount: null, oid: null, rows: [], fields: [] };
  }
}

class PromisedStatement extends PgStatement {
  private resolve!: (result: unknown) => void;
  private reject!: (error: Error) => void;

  constructor(
    link: PgLink,
    issuer: Issuer,
    config: string | QueryConfig,
    private readonly values: unknown,
  ) {
    super(link, issuer, config);
    this.result = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
  }

  protected submit(): void {
    const answer = this.link.send(this.config, this.values) as Promise<unknown>;
    answer.then(this.resolve, (error: Error) => this.fail(error));
  }

  protected settle(error?: Error): void {
    if (error) this.reject(error);
    else this.resolve(this.emptyResult());
  }
}

class CallbackStatement extends PgStatement {
  constructor(
    link: PgLink,
    issuer: Issuer,
    config: string | QueryConfig,
    private readonly values: unknown,
    private readonly callback: Callback,
  ) {
    super(link, issuer, config);
  }

  protected submit(): void {
    this.link.send(this.config, this.values, (error: Error | null, result: unknown) => {
      if (error) this.fail(error);
      else if (!this.error) this.deliver(this.answer, result);
    });
  }

  protected settle(error?: Error): void {
    if (error) this.callback.call(undefined, error);
    else this.answer(this.emptyResult());
  }

  private answer(result: unknown): void {
    this.callback.call(undefined, null, result);
  }
}

class SubmittedStatement extends PgStatement {
  private readonly handleError: Submittable['handleError'];

  constructor(link: PgLink, issuer: Issuer, query: Submittable, given?: Callback) {
    super(link, issuer, query);
    this.result = query;
    this.handleError = query.handleError;
    query.handleError = (error): void => this.fail(error);
    const callback = query.callback ?? given;
    if (!callback) return;
    query.callback = (error, ...results): void => {
      if (error || !this.error) this.inContext(() => callback.call(query, error, ...results));
    };
  }

  override get holdsConnection(): boolean {
    return true;
  }

  /** Between a cursor's reads the server has nothing to cancel, and a transaction keeps its locks. */
  protected override cancel(reason: Error): void {
    if (!isPausedCursor(this.config as QueryConfig)) super.cancel(reason);
    else if (this.inTransaction) this.cutAt(this.graceEndsAt(), reason);
    else this.cut(reason);
  }

  protected submit(): void {
    this.link.send(this.config);
  }

  protected settle(error: Error): void {
    shieldStreams(error);
    this.handleError.call(this.config, error, this.link.connection.connection);
  }
}

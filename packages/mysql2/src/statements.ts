import { shieldStreams } from '../../core/src/resource';
import {
  type Issuer,
  type Link,
  outcomeUnknown,
  type Runner,
  Statement,
  type Traits,
} from '../../sql/src';
import type { Callback, Command, MysqlConnection, MysqlError } from './internals';
import type { PlainTables } from './plain-tables';

/** "Query execution was interrupted", and "Sort aborted". */
const KILLED = new Set([1317, 1028]);

/** The server has rolled the whole transaction back. */
const DEADLOCK = 1213;

/** The code of the error for mysql2's `timeout` option. */
const QUERY_TIMEOUT = 'PROTOCOL_SEQUENCE_TIMEOUT';

const CUT_SHORT = 'the statement has run, but a function in it may have been cut short';

/** The result of a statement that had nothing left to do. */
const NOTHING_DONE = { fieldCount: 0, affectedRows: 0, insertId: 0, changedRows: 0, info: '' };

export interface MysqlLink extends Link {
  readonly connection: MysqlConnection;
  readonly plainTables: PlainTables;
  inTransaction: boolean;
  /** Hands `command` to mysql2. */
  send(command: Command): void;
}

/** The text that `command` runs, if it runs one. */
export function textOf({ sql, statement, query }: Command): string | undefined {
  // Preparing runs nothing, and leaves on the connection what this would.
  return sql ?? statement?.query ?? (query === undefined ? undefined : 'PREPARE');
}

/** A query or an `execute`, which answers through its callback or, without one, in events. */
export class MysqlStatement extends Statement<MysqlLink> {
  private readonly callback: Callback | undefined;
  private readonly emit: Command['emit'];

  /** @param prepare The command that has to succeed first, for `connection.execute`. */
  constructor(
    link: MysqlLink,
    issuer: Issuer,
    readonly command: Command,
    private readonly prepare?: Command,
  ) {
    super(link, issuer);
    this.callback = command.onResult;
    this.emit = command.emit;
    // Not arrows: V8 puts one that is assigned to a property in its old generation, with the rows.
    if (this.callback) command.onResult = this.onResult.bind(this);
    else command.emit = this.onEvent.bind(this);
  }

  get sql(): string | undefined {
    return textOf(this.command);
  }

  override onAnswered(): void {
    super.onAnswered();
    // A KILL need not fail its statement: SLEEP(), GET_LOCK() and BENCHMARK() just return early.
    const { stopReason, cancellation } = this;
    if (!stopReason || this.failed || !cancellation?.mayHaveHit) return;
    if (this.effect === 'doubtful') this.blame(outcomeUnknown(stopReason, CUT_SHORT));
    else if (this.effect === 'none') this.blame(stopReason);
    if (this.interruption && !this.callback) this.fail(stopReason);
  }

  protected override readTraits(): Traits[] {
    const traits = super.readTraits();
    const changes = traits.some((one) => one.includes('changes'));
    return changes && this.link.plainTables.areNamedIn(this.sql ?? '') ? [['commits']] : traits;
  }

  /** Rows that come from now on may be cut short, and a reader who has paused holds the answer up. */
  protected override cancel(reason: Error): void {
    super.cancel(reason);
    if (this.callback) return;
    if (this.effect === 'none') this.interrupt(reason);
    this.link.connection.resume();
  }

  /** mysql2 says nothing to the commands of a connection that it was told to close. */
  protected override cut(reason: Error, doubt?: string): void {
    super.cut(reason, doubt);
    if (!this.answered) this.fail(reason);
  }

  protected submit(): void {
    const { link, command, prepare } = this;
    if (link.lost) return link.connection._addCommandClosedState({ onResult: this.onError });
    if (!prepare) return link.send(command);

    prepare.onResult = this.onPrepared.bind(this, prepare.onResult);
    link.send(prepare);
  }

  protected settle(error?: Error): void {
    const { callback, command, emit } = this;
    // A pool's own `query` releases the connection at this event.
    const isOver = this.attempt === 0 || this.link.lost;
    try {
      if (!error) this.answer({ ...NOTHING_DONE }, undefined);
      else if (callback) callback.call(command, error);
      else this.emitError(error);
    } finally {
      if (isOver) process.nextTick(() => emit.call(command, 'end'));
    }
  }

  /** Nobody may be listening, as after a query with no callback. That must not end the process. */
  private emitError(error: Error): void {
    const { command, interruption } = this;
    const emit = (): boolean => this.emit.call(command, 'error', error);
    shieldStreams(error);
    // If the server's error is thrown back at mysql2, it closes the connection, so no COMMIT follows.
    // The loss of a connection is for that connection's listeners.
    if (command.listenerCount('error') > 0 || (this.failed && !interruption)) emit();
    else if (interruption) process.nextTick(emit);
  }

  private onPrepared(own: Callback | undefined, error: MysqlError | null, prepared: unknown): void {
    if (!error && !this.stopReason) {
      own?.(null, prepared);
      return this.link.send(this.command);
    }
    if (error) this.onError(error);
    else this.interrupt(this.stopReason as Error);
    this.onAnswered();
    this.command.emit('end');
  }

  private onResult(error: MysqlError | null, rows: unknown, fields: unknown): void {
    if (error) this.onError(error);
    else if (this.interruption) this.fail(this.interruption);
    else this.deliver(this.answer, rows, fields);
  }

  private answer(rows: unknown, fields: unknown): void {
    if (fields) this.callback?.call(this.command, null, rows, fields);
    else this.callback?.call(this.command, null, rows);
  }

  private onEvent(event: string, ...args: unknown[]): boolean {
    if (event === 'error') this.onError(args[0] as MysqlError);
    else if (!this.error || event === 'end') return this.emit.call(this.command, event, ...args);
    return true;
  }

  private readonly onError = (error: MysqlError | null): void => {
    const { errno = 0, code } = error as MysqlError;
    if (code === QUERY_TIMEOUT) this.onDriverTimeout(error as Error);
    this.failed ||= errno > 0;
    if (errno === DEADLOCK) this.link.inTransaction = false;
    if (this.stopReason && this.cancellation && KILLED.has(errno)) this.blame(this.stopReason);
    this.fail(error as Error);
  };
}

/** A command that runs no text, such as a ping or a goodbye. It only keeps its place in the order. */
export class Errand extends Statement<MysqlLink> {
  readonly sql = '';

  constructor(
    link: MysqlLink,
    runner: Runner,
    readonly command: Command,
  ) {
    super(link, { runner, scope: undefined, request: undefined });
  }

  protected submit(): void {
    const { link, command } = this;
    // With no callback, mysql2 would report the loss of the connection a second time.
    if (!link.lost || command.onResult) link.send(command);
  }

  /** It does not depend on a statement that failed before it. */
  protected settle(): void {
    if (this.attempt === 0) this.submit();
  }

  protected override get hasEvents(): boolean {
    return false;
  }
}

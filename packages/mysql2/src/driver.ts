import { errorMonitor } from 'node:events';
import { readsConnection } from '../../core/src/resource';
import {
  bindIfCallback,
  type Cancel,
  type CancelFate,
  type Driver,
  type Loan,
  methodUnder,
  MYSQL,
  type Session,
} from '../../sql/src';
import type { Callback, Command, MysqlConnection, Packet } from './internals';
import { Killers } from './killer';
import { PlainTables } from './plain-tables';
import { ask, AUTOCOMMIT, IDENTIFY, identityIn, IN_TRANSACTION, statusIn } from './server';
import { Errand, type MysqlLink, MysqlStatement, textOf } from './statements';

const SERVICE = 'mysql';

export function mysql(): Driver<MysqlConnection> {
  const sessions = new WeakMap<MysqlConnection, MysqlSession>();
  const killers = new Killers();
  const plainTables = new PlainTables();
  return {
    service: SERVICE,
    opening: (connection) => readsConnection(connection.stream),
    adopt(connection): Session {
      let session = sessions.get(connection);
      if (!session) {
        sessions.set(connection, (session = new MysqlSession(connection, killers, plainTables)));
      }
      plainTables.refresh(session.ask);
      return session;
    },
  };
}

class MysqlSession implements Session, MysqlLink {
  readonly service = SERVICE;
  readonly dialect = MYSQL;
  readonly pipelines = false;
  loan: Loan | undefined;
  inTransaction = false;
  autocommits = true;
  private closed = false;
  private identity = '';
  /** How many queries of our own have yet to call back, which is a tick after their answer. */
  private asked = 0;
  /** The packet that mysql2 is reading. */
  private packet: Packet | undefined;
  /** Takes the commands that are added now, if they are part of a call that we have in hand. */
  private gathered: Command[] | undefined;
  /** mysql2's own. */
  private readonly addCommand: (command: Command) => unknown;

  constructor(
    readonly connection: MysqlConnection,
    private readonly killers: Killers,
    readonly plainTables: PlainTables,
  ) {
    readsConnection(connection.stream);
    this.addCommand = methodUnder(connection as never, 'addCommand');
    connection.addCommand = this.onCommand;

    // It adds two commands, which are one statement: the second is sent only if the first succeeds.
    const execute = methodUnder(connection, 'execute');
    connection.execute = (sql, values, callback): unknown => {
      let result: unknown;
      const [prepare, command] = this.gather(() => (result = execute(sql, values, callback)));
      if (command) this.add(command, prepare);
      return result;
    };

    const { handlePacket } = connection;
    connection.handlePacket = (packet): void => {
      this.packet = packet;
      handlePacket.call(connection, packet);
      if (!connection._command) this.loan?.advance();
    };

    const onLost = (): void => {
      this.closed = true;
      this.loan?.advance();
    };
    connection.on(errorMonitor, onLost).stream.once('close', onLost);
    this.ask(IDENTIFY, (_error, rows) => (this.identity = identityIn(rows)));
  }

  get lost(): boolean {
    return this.closed || this.connection._closing === true;
  }

  get isReady(): boolean {
    return this.lost || (!this.connection._command && this.asked === 0);
  }

  /** Runs a query of our own, behind whatever mysql2 already has. */
  readonly ask = (sql: string, done: Callback): void => {
    const onAnswer: Callback = (error, rows) => {
      this.asked--;
      done(error, rows);
      this.loan?.advance();
    };
    this.asked++;
    for (const command of this.gather(() => ask(this.connection, sql, onAnswer)))
      this.send(command);
  };

  send(command: Command): void {
    if (this.lost) return this.connection._addCommandClosedState(command);
    // Ahead of the pool's listener, which releases the connection.
    command.prependListener('end', this.onEnd);
    this.addCommand(command);
  }

  cancel(onDone: (fate: CancelFate) => void): Cancel {
    return this.killers.kill(this.connection, this.identity, (fate) => {
      // A server may keep a KILL that found the connection idle for its next statement: this one.
      if (fate === 'spent') this.ask('DO SLEEP(0)', () => {});
      onDone(fate);
    });
  }

  reset(onDone: (succeeded: boolean) => void): void {
    this.ask('ROLLBACK', (error) => onDone(!error && !this.inTransaction));
  }

  resumeAutocommit(): void {
    this.ask('SET autocommit = 1', () => {});
  }

  close(giveBack: () => void): void {
    const { connection } = this;
    this.closed = true;
    connection.on('error', () => {});
    giveBack();
    connection.close();
    connection.stream.destroy();
    // mysql2 has put its own refusal there, but the loan has more to say.
    connection.addCommand = this.onCommand;
    // It would never answer one that it has queued, such as a ping.
    for (let command; (command = connection._commands.shift());) {
      if (command.onResult) connection._addCommandClosedState(command);
    }
  }

  private readonly onCommand = (command: Command): Command => {
    if (this.gathered) this.gathered.push(command);
    else this.add(command);
    return command;
  };

  private readonly onEnd = (): void => {
    const command = this.connection._command;
    // The answer to a `prepare` has another form.
    const status = this.packet && !command?.query ? statusIn(this.packet) : undefined;
    // The next command can end without a packet of its own, if mysql2 rejects its parameters.
    this.packet = undefined;
    if (status !== undefined) {
      this.inTransaction = (status & IN_TRANSACTION) !== 0;
      this.autocommits = (status & AUTOCOMMIT) !== 0;
    }
    if (command?.sql) this.plainTables.onRun(command.sql);
    const running = this.loan?.runningOn(this) as MysqlStatement | Errand | undefined;
    if (running && running.command === command) running.onAnswered();
  };

  private gather(addCommands: () => unknown): Command[] {
    const commands: Command[] = (this.gathered = []);
    try {
      addCommands();
    } finally {
      this.gathered = undefined;
    }
    return commands;
  }

  private add(command: Command, prepare?: Command): void {
    const { loan } = this;
    const sql = textOf(command);
    if (sql === undefined) return this.addErrand(command);
    const issuer = loan?.issuerOf(sql, this);
    if (loan && issuer) return loan.add(new MysqlStatement(this, issuer, command, prepare));
    if (prepare) this.sendPlain(prepare);
    // mysql2 tells the callback of an `execute` when its `prepare` fails.
    if (!prepare || !this.lost) this.sendPlain(command);
  }

  private addErrand(command: Command): void {
    const { loan } = this;
    if (command.currentConfig) loan?.footprint.add(undefined);
    if (!loan?.hasWaiting || this.lost) return this.sendPlain(command);
    command.onResult = bindIfCallback(command.onResult);
    loan.add(new Errand(this, loan, command));
  }

  /** Leaves a command to mysql2, and only keeps its callback in the caller's context. */
  private sendPlain(command: Command): void {
    command.onResult = bindIfCallback(command.onResult);
    this.send(command);
  }
}

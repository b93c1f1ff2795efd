import { type ChildProcess, fork } from 'node:child_process';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { createConnection, type RowDataPacket } from 'mysql2/promise';
import {
  type MariadbServer,
  startMariadb,
} from '../../packages/mysql2/test/support/mariadb-server';
import { type FrameworkName, FRAMEWORKS } from '../../test/drivers/programs/frameworks';
import { Connection } from '../caller/connection';
import { fault, type Findings, saw } from '../findings';
import { type Pair, pairFor, PAIRS_PER_SERVICE } from '../plan';
import type { Overrides, PairsMessage, PairsSetup } from '../protocol';
import { Store } from '../store';

const CALLERS = 48;
/** Without it, a service that sheds load would be sent all its pairs before it had begun any. */
const PAUSE_AFTER_504_MS = 500;

interface Options {
  readonly seed: number;
  readonly pairs: number;
  readonly overrides: Overrides;
}

interface Service {
  readonly child: ChildProcess;
  readonly port: number;
  readonly ended: Promise<void>;
}

/**
 * Sends pairs of writes to one service after another, on each framework by turns. Each is sent SIGTERM
 * with requests in flight, as in a rolling deploy. In the end every order must have its payment.
 *
 * They are apart from the chain because a driver's bytes make every write request of its process be
 * seen through, which would hide whether the chain's own writes are noticed.
 */
export class Pairs {
  private readonly store: Store;
  private readonly running = new Map<ChildProcess, Promise<void>>();
  private database: Promise<MariadbServer> | undefined;
  private stopping = false;

  constructor(
    private readonly options: Options,
    private readonly findings: Findings,
    private readonly onCrash: (what: string) => void,
  ) {
    this.store = new Store(options.pairs, findings);
  }

  async play(): Promise<void> {
    const { seed, pairs, overrides } = this.options;
    const { config } = await (this.database = startMariadb());
    const observer = await createConnection(config);
    observer.on('error', () => {});
    for (const table of ['orders', 'payments'])
      await observer.query(`CREATE TABLE ${table} (id int)`);
    const common = { seed, overrides, database: config, storePort: await this.store.start() };
    const frameworks = Object.keys(FRAMEWORKS) as FrameworkName[];

    for (let turn = 0; turn * PAIRS_PER_SERVICE < pairs && !this.stopping; turn++) {
      const framework = frameworks[turn % frameworks.length] as FrameworkName;
      const from = turn * PAIRS_PER_SERVICE;
      const service = await this.start({ ...common, framework });
      await this.load(service, from, Math.min(from + PAIRS_PER_SERVICE, pairs));
      await service.ended;
    }

    const idsIn = async (table: string): Promise<number[]> => {
      const [rows] = await observer.query<RowDataPacket[]>(`SELECT id FROM ${table}`);
      return rows.map((row) => row.id as number);
    };
    this.audit(await idsIn('orders'), await idsIn('payments'));
    await observer.end();
  }

  async stop(): Promise<void> {
    this.stopping = true;
    for (const child of this.running.keys()) child.kill('SIGKILL');
    await Promise.all(this.running.values());
    this.store.stop();
    await (await this.database)?.stop();
  }

  private start(setup: PairsSetup): Promise<Service> {
    const child = fork(path.join(__dirname, 'service.ts'), [JSON.stringify(setup)], {
      cwd: __dirname,
      execArgv: ['--no-warnings', '--import', 'tsx'],
    });
    const ended = new Promise<void>((resolve) => {
      child.once('exit', (code, signal) => {
        this.running.delete(child);
        if (code !== 0 && !this.stopping) {
          this.onCrash(`${setup.framework} ended: ${signal ?? `exit code ${code}`}`);
        }
        resolve();
      });
    });
    this.running.set(child, ended);
    return new Promise((resolve) => {
      child.on('message', (message: PairsMessage) => {
        if ('port' in message) resolve({ child, port: message.port, ended });
        else saw(this.findings, message.saw);
      });
    });
  }

  /** The first caller to find no pair left ends the service, while the others wait for replies. */
  private async load({ child, port }: Service, from: number, to: number): Promise<void> {
    let next = from;
    let inFlight = 0;
    const call = async (): Promise<void> => {
      let connection: Connection | undefined;
      while (next < to) {
        if (!connection?.usable) connection = new Connection(port, () => {});
        inFlight++;
        const { ending, reply } = await connection.send(pairFor(this.options.seed, next++));
        inFlight--;
        saw(this.findings, ending === 'reply' ? `reply ${reply?.status}` : `no reply: ${ending}`);
        if (reply?.status === 504 && next < to) await sleep(PAUSE_AFTER_504_MS);
      }
      connection?.close();
      if (child.killed) return;
      if (inFlight > 0) saw(this.findings, 'shutdown under load');
      child.kill('SIGTERM');
    };
    await Promise.all(Array.from({ length: CALLERS }, call));
  }

  private audit(orders: number[], payments: number[]): void {
    const { findings, store } = this;
    const paid = new Set(payments);
    const repeats = orders.length - new Set(orders).size + payments.length - paid.size;
    if (repeats > 0) fault(findings, 'post', `${repeats} rows were written again`);
    for (const id of orders) {
      if (paid.has(id) || store.hasWriteOf(id)) saw(findings, 'whole pair');
      else fault(findings, tornBy(pairFor(this.options.seed, id)), `order ${id} has no payment`);
    }
  }
}

/** No deadline can come between two statements that one handler gives to plain mysql2. */
function tornBy({ paymentBy, inMiddleware }: Pair): 'shutdown' | 'pair' {
  return paymentBy === 'mysql2' && !inMiddleware ? 'shutdown' : 'pair';
}

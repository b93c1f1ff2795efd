import { type Account, HOP_WORK_MS, type Role, type Side, type Span } from './protocol.ts';
import { Service } from './service.ts';
import { visit, type Visit } from './user.ts';

export const HOPS = [
  { name: 'gateway', app: 'Express' },
  { name: 'orders', app: 'Koa' },
  { name: 'pricing', app: 'Express' },
  { name: 'inventory', app: 'Koa' },
] as const;

/** Longer than any scene, so that a user always sees the answer. */
const PATIENT_MS = 10_000;

/** One user's request, and what each hop did about it, in the order of {@link HOPS}. */
export interface Trace extends Visit {
  hops: Span[][];
}

/** Four service processes, each calling the next. */
export class Chain {
  private readonly services: Service[];

  private constructor(services: Service[]) {
    this.services = services;
  }

  static async start(side: Side): Promise<Chain> {
    const chain = new Chain(await Promise.all(HOPS.map(({ app }) => Service.start(side, app))));
    // A first request loads code and opens connections, which no scene should pay for.
    await chain.stage({ workMs: 0, status: 200 });
    await chain.trace();
    return chain;
  }

  /** Gives the last service its role. The others work briefly and call the next. */
  async stage(last: Role): Promise<void> {
    const playing = this.services.map((service, index) => {
      const next = this.services[index + 1]?.origin;
      return service.play(next ? { workMs: HOP_WORK_MS, next } : last);
    });
    await Promise.all(playing);
  }

  visit(): Promise<Visit> {
    return visit((this.services[0] as Service).origin, PATIENT_MS);
  }

  async trace(): Promise<Trace> {
    return { ...(await this.visit()), hops: await this.settle() };
  }

  /** Waits for each hop in turn to run out of work, since only the one above can give it more. */
  async settle(): Promise<Span[][]> {
    const hops = [];
    for (const service of this.services) hops.push(await service.report());
    return hops;
  }

  /** The first service's account of its last request to run out of time, with hops for origins. */
  async account(): Promise<Account> {
    const names = new Map(this.services.map(({ origin }, index) => [origin, HOPS[index]?.name]));
    const named = (path: string): string =>
      path.replaceAll(/http:\S+/g, (origin) => names.get(origin) ?? origin);
    const account = await (this.services[0] as Service).account();
    return account.map(({ name, ms }) => ({ name: named(name), ms }));
  }

  async stop(): Promise<void> {
    await Promise.all(this.services.map((service) => service.stop()));
  }
}

/** The time that all hops together worked after the user had gone. Waiting does not count. */
export function wastedMs({ hops, goneAt }: Trace): number {
  return hops
    .flat()
    .map(({ startedAt, workedUntil }) => Math.max(workedUntil - Math.max(startedAt, goneAt), 0))
    .reduce((sum, ms) => sum + ms, 0);
}

export function lastHopRequests(hops: Span[][]): number {
  return hops.at(-1)?.length ?? 0;
}

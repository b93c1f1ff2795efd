// Users, then Express, Koa and Express. The last hop does 5 ms of work and is at half load.

import { setTimeout as sleep } from 'node:timers/promises';
import type { ClientOptions } from '../lib/client';
import { always, closedLoop, openLoop, play, type Result, schedule } from '../lib/load';
import { type RunningService, withService } from '../lib/service';
import { interleaved, undisturbed } from '../lib/stats';
import { figuresOf, type Plan, type Row, type Suite } from '../lib/suite';
import type { Framework } from '../peers/inbound';
import type { OutboundPeer } from '../peers/outbound';
import type { ServiceConfig } from '../workers/service';

const PEERS: OutboundPeer[] = ['axios-retry', 'cockatiel', 'hand-written', 'timebound'];
const PICK = always('/cpu/5');
const PER_SECOND = 100;
const STALL_AT_MS = 1000;
const STALL_MS = 2000;
const AFTER_MS = 5000;

/** The edge answers a little before its users, who wait a second, give up. */
const LIMIT_MS = 950;

function withChain<Result>(
  peer: OutboundPeer,
  use: (users: ClientOptions, last: RunningService) => Promise<Result>,
): Promise<Result> {
  const hop = (framework: Framework, next?: RunningService): ServiceConfig => ({
    framework,
    peer: peer === 'timebound' || peer === 'hand-written' ? peer : 'bare',
    limitMs: LIMIT_MS,
    next: next && { port: next.port, peer, options: { attemptTimeoutMs: 300 } },
  });
  return withService(hop('Express'), (last) =>
    withService(hop('Koa', last), (middle) =>
      withService(hop('Express', middle), async ({ port }) => {
        const users: ClientOptions = { port, connections: 'growing', waitMs: 1000 };
        await play([{ ...users, load: closedLoop({ users: 2, pick: PICK, toMs: 500 }) }]);
        return use(users, last);
      }),
    ),
  );
}

function stall(
  peer: OutboundPeer,
  round: number,
): Promise<{ answered: number; recoveryMs: number }> {
  return withChain(peer, async (users, last) => {
    const shots = schedule(PER_SECOND, STALL_AT_MS + STALL_MS + AFTER_MS, round + 1, PICK);
    const [results = []] = await play([{ ...users, load: openLoop(shots) }], () => {
      void sleep(STALL_AT_MS).then(() => last.order({ blockMs: STALL_MS }));
    });
    const answered = results.filter(({ status }) => status !== 0).length;
    return { answered: (100 * answered) / results.length, recoveryMs: recoveryMs(results) };
  });
}

/** From the end of the stall to the last user who was sent away without a 200. */
function recoveryMs(results: readonly Result[]): number {
  const lastFailedAt = results.findLast(({ status }) => status !== 200)?.atMs ?? 0;
  return Math.max(lastFailedAt - STALL_AT_MS - STALL_MS, 0);
}

function outage(peer: OutboundPeer, round: number): Promise<{ perUser: number }> {
  return withChain(peer, async (users, last) => {
    const shots = schedule(PER_SECOND, 3000, round + 1, PICK);
    let before = Promise.resolve(0);
    await play([{ ...users, load: openLoop(shots) }], () => {
      before = last.order({ status: 503 });
    });
    return { perUser: ((await last.order({})) - (await before)) / shots.length };
  });
}

export const chain: Suite = {
  unit: 'as each row says',
  async *run(plan: Plan): AsyncIterable<Row> {
    const measure = <Field extends string>(
      name: string,
      scene: (peer: OutboundPeer, round: number) => Promise<Record<Field, number>>,
    ): Promise<Record<string, Record<Field, number>>> =>
      interleaved(plan.peers(PEERS), plan.rounds(1), (peer, round) => {
        plan.progress(`${name}: ${peer}, round ${round + 1}`);
        return undisturbed(() => scene(peer, round));
      });

    if (plan.wants('Stall')) {
      const byPeer = await measure('Stall', stall);
      yield { name: 'Stall: users answered, %', figures: figuresOf(byPeer, (one) => one.answered) };
      yield {
        name: 'Stall: healthy again after, ms',
        figures: figuresOf(byPeer, (one) => one.recoveryMs),
      };
    }
    if (plan.wants('Outage')) {
      const figures = figuresOf(await measure('Outage', outage), (one) => one.perUser);
      yield { name: 'Outage: requests at the last hop per user', figures };
    }
  },
};

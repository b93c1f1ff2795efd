// The two scenes on the chain. Each prints itself and returns its figures for the summary.

import { type Chain, lastHopRequests, type Trace, wastedMs } from '../chain.ts';
import type { BySide, Role } from '../protocol.ts';
import { sendUsers } from '../user.ts';
import { count, ms } from '../view/format.ts';
import { type Figure, table } from '../view/table.ts';
import { heading, print } from '../view/terminal.ts';
import { timelines } from '../view/timeline.ts';
import { figure, inTurn } from './sides.ts';

export async function slowLastHop(chains: BySide<Chain>): Promise<Figure[]> {
  const workMs = 2000;
  heading('1. A slow last hop', `inventory needs ${ms(workMs)}, which is more than anyone waits.`);
  const traces = await trace(chains, { workMs, status: 200 });
  print(table(figures(traces)));
  const account = await chains.timebound.account();
  print([
    "Where the time went, from the gateway's own request.expired event:",
    ...account.map(({ name, ms: spentMs }) => `${ms(spentMs).padStart(10)}  ${name}`),
  ]);
  return [figure('Slow hop: work after the user had gone', traces, wasted)];
}

export async function outage(chains: BySide<Chain>): Promise<Figure[]> {
  const [users, overMs] = [30, 750];
  heading('2. An outage', 'inventory answers 503, and every hop above it may try three times.');
  const traces = await trace(chains, { workMs: 0, status: 503 });
  const hits = await inTurn(`Sending ${users} more users`, async (side) => {
    await sendUsers(users, overMs, () => chains[side].visit());
    return lastHopRequests(await chains[side].settle());
  });
  print(table([...figures(traces), figure(`The same, from ${users} more users`, hits, count)]));
  return [
    figure('Outage: requests on it from one user', traces, requests),
    figure(`Outage: requests on it from ${users} more`, hits, count),
  ];
}

async function trace(chains: BySide<Chain>, last: Role): Promise<BySide<Trace>> {
  const traces = await inTurn('Sending one user', async (side) => {
    await chains[side].stage(last);
    return chains[side].trace();
  });
  print(timelines(traces));
  return traces;
}

function figures(traces: BySide<Trace>): Figure[] {
  return [
    figure('The user waited', traces, ({ askedAt, goneAt }) => ms(goneAt - askedAt)),
    figure('Work after the user had gone', traces, wasted),
    figure('Requests that hit inventory', traces, requests),
  ];
}

function wasted(trace: Trace): string {
  return ms(wastedMs(trace));
}

function requests({ hops }: Trace): string {
  return count(lastHopRequests(hops));
}

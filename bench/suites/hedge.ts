import { always, openLoop, play, schedule } from '../lib/load';
import { withService } from '../lib/service';
import { interleaved, quantile } from '../lib/stats';
import { figuresOf, type Plan, type Row, type Suite } from '../lib/suite';

type Peer = 'no hedge' | 'hedgeAfterMs: 50';

/** A hop calls a service that takes 10 ms, except that 2% of its requests hang for a second. */
function measure(peer: Peer, round: number): Promise<{ p99: number; perCall: number }> {
  const hop = { framework: 'Express', peer: 'timebound', limitMs: 2000 } as const;
  const options = peer === 'no hedge' ? {} : { hedgeAfterMs: 50 };
  return withService({ ...hop, hangShare: 0.02 }, (last) =>
    withService(
      { ...hop, next: { port: last.port, peer: 'timebound', options } },
      async ({ port }) => {
        const shots = schedule(300, 5000, round + 1, always('/io/10'));
        const load = openLoop(shots);
        const [results = []] = await play([{ port, connections: 'growing', waitMs: 2000, load }]);
        const p99 = quantile(
          results.map(({ latencyMs }) => latencyMs),
          0.99,
        );
        return { p99, perCall: (await last.order({})) / shots.length };
      },
    ),
  );
}

export const hedge: Suite = {
  unit: 'as each row says',
  async *run(plan: Plan): AsyncIterable<Row> {
    const peers: Peer[] = ['no hedge', 'hedgeAfterMs: 50'];
    const byPeer = await interleaved(peers, plan.rounds(1), (peer, round) => {
      plan.progress(`${peer}, round ${round + 1}`);
      return measure(peer, round);
    });
    yield { name: 'p99 latency, ms', figures: figuresOf(byPeer, ({ p99 }) => p99) };
    yield { name: 'Requests per call', figures: figuresOf(byPeer, ({ perCall }) => perCall) };
  },
};

import { fault, type Findings, saw } from '../findings';
import { type Plan, SERVICES } from '../plan';
import { ID_HEADER } from '../protocol';
import { Connection, type Outcome } from './connection';
import { header } from './reply';

/** One client: sends plans one after another until there are none, and judges each outcome. */
export async function call(
  plans: Iterable<Plan>,
  ports: readonly number[],
  findings: Findings,
): Promise<void> {
  const connections: Connection[] = [];
  for (const plan of plans) {
    const { entry } = plan;
    let connection = connections[entry];
    if (!connection?.usable) {
      connection = connections[entry] = new Connection(ports[entry] as number, (bytes) =>
        fault(findings, 'reply', `${SERVICES[entry]} sent ${excerpt(bytes)} unasked`),
      );
    }
    judge(plan, await connection.send(plan), findings);
  }
  connections.forEach((connection) => connection.close());
}

function judge(plan: Plan, { ending, reply }: Outcome, findings: Findings): void {
  const request = `request ${plan.id} to ${SERVICES[plan.entry]}`;
  saw(findings, 'request');
  saw(findings, ending === 'reply' ? `reply ${reply?.status}` : `no reply: ${ending}`);
  if (plan.conduct === 'stallsUpload') saw(findings, 'stalled upload');

  const answered = reply && header(reply.head, ID_HEADER);
  if (reply?.surplus) fault(findings, 'reply', `${request} also got ${excerpt(reply.surplus)}`);
  if (answered && Number(answered) !== plan.id) {
    fault(findings, 'reply', `${request} got the reply to ${answered}`);
  }
  if (ending === 'silence' || (ending === 'closed' && plan.steps[plan.entry]?.act !== 'reset')) {
    fault(findings, 'answer', `${request} got no whole reply: ${ending}`);
  }
}

function excerpt(bytes: string): string {
  return JSON.stringify(bytes.slice(0, 40));
}

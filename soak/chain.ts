import { type ChildProcess, fork } from 'node:child_process';
import path from 'node:path';
import { SERVICES } from './plan';
import type { Inspection, Question, Setup } from './protocol';

/** The services, each in a process of its own. */
export class Chain {
  readonly ports: number[] = [];
  private readonly children: ChildProcess[] = [];
  private stopping = false;

  constructor(private readonly onCrash: (what: string) => void) {}

  async start(common: Omit<Setup, 'hop' | 'nextPort'>): Promise<void> {
    for (let hop = SERVICES.length - 1; hop >= 0; hop--) {
      const child = this.fork({ ...common, hop, nextPort: this.ports[hop + 1] });
      this.ports[hop] = await next<number>(child, 'message');
    }
  }

  inspect(question: Question): Promise<Inspection[]> {
    return Promise.all(
      this.children.map((child) => {
        child.send(question);
        return next<Inspection>(child, 'message');
      }),
    );
  }

  async stop(): Promise<void> {
    this.stopping = true;
    const killed = this.children.filter((child) => child.kill('SIGKILL'));
    await Promise.all(killed.map((child) => next(child, 'exit')));
  }

  private fork(setup: Setup): ChildProcess {
    const child = fork(path.join(__dirname, 'service/main.ts'), [JSON.stringify(setup)], {
      cwd: __dirname,
      execArgv: ['--expose-gc', '--no-warnings', '--import', 'tsx'],
    });
    const ended = (how: unknown): void => {
      if (!this.stopping) this.onCrash(`${SERVICES[setup.hop]} ended: ${String(how)}`);
    };
    child.on('error', ended).on('exit', (code, signal) => ended(signal ?? `exit code ${code}`));
    return (this.children[setup.hop] = child);
  }
}

/** Unlike `events.once`, it never rejects: a dead service is reported once, as a crash. */
function next<Value>(child: ChildProcess, event: 'message' | 'exit'): Promise<Value> {
  return new Promise((resolve) => child.once(event, resolve));
}

import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import path from 'node:path';
import type { Account, Command, Role, Side, Span } from './protocol.ts';
import type { AppName } from './services/apps.ts';

/** The demo's handle on one service process, which ends by itself if the demo does. */
export class Service {
  private readonly child: ChildProcess;
  readonly origin: string;

  private constructor(child: ChildProcess, origin: string) {
    this.child = child;
    this.origin = origin;
  }

  static async start(side: Side, app: AppName): Promise<Service> {
    const child = fork(path.join(import.meta.dirname, 'services/main.ts'), [side, app]);
    child.on('exit', (code, signal) => {
      if (!child.killed) throw new Error(`A ${side} ${app} service ended (${signal ?? code})`);
    });
    const [origin] = (await once(child, 'message')) as [string];
    return new Service(child, origin);
  }

  async play(role: Role): Promise<void> {
    await this.ask({ type: 'play', role });
  }

  /** Waits until the service has no work left, and takes what it has recorded. */
  report(): Promise<Span[]> {
    return this.ask({ type: 'report' }) as Promise<Span[]>;
  }

  account(): Promise<Account> {
    return this.ask({ type: 'account' }) as Promise<Account>;
  }

  async stop(): Promise<void> {
    this.child.kill();
    await once(this.child, 'exit');
  }

  private async ask(command: Command): Promise<unknown> {
    this.child.send(command);
    const [answer] = (await once(this.child, 'message')) as [unknown];
    return answer;
  }
}

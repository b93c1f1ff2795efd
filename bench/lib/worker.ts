// Every subject runs in a process of its own, so that its patches and garbage affect no other.

import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';

/** A process under bench/workers, which answers each message with one. */
export class Worker<Config, Question = never, Answer = never> {
  private readonly child: ChildProcess;
  private readonly exited: Promise<never>;

  constructor(name: string, config: Config) {
    this.child = fork(join(__dirname, '../workers', name), {
      execArgv: ['--expose-gc'],
      env: { ...process.env, NODE_ENV: 'production' },
      serialization: 'advanced',
    });
    this.exited = once(this.child, 'exit').then(() => Promise.reject(new Error(`${name} exited`)));
    this.exited.catch(() => {});
    this.child.send(config as object);
  }

  /** What the worker says once it has set itself up. */
  async ready<Greeting>(): Promise<Greeting> {
    const [message] = (await Promise.race([once(this.child, 'message'), this.exited])) as [
      Greeting,
    ];
    return message;
  }

  ask(question: Question): Promise<Answer> {
    this.child.send(question as object);
    return this.ready<Answer>();
  }

  async stop(): Promise<void> {
    this.child.kill('SIGKILL');
    await this.exited.catch(() => {});
  }
}

/** The worker's side. It ends with its parent. */
export function serveParent<Config, Question>(
  setUp: (
    config: Config,
  ) => Promise<{ greeting: unknown; answer: (question: Question) => unknown }>,
): void {
  const say = (message: unknown): void => void process.send?.(message);
  process.once('disconnect', () => process.exit());
  process.once('message', (config: Config) => {
    void setUp(config).then(({ greeting, answer }) => {
      process.on(
        'message',
        (question: Question) => void Promise.resolve(answer(question)).then(say),
      );
      say(greeting);
    });
  });
}

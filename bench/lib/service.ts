import type { ServiceConfig, ServiceOrder } from '../workers/service';
import { Worker } from './worker';

export interface RunningService {
  readonly port: number;
  /** Resolves with the number of requests that have reached it. */
  readonly order: (order: ServiceOrder) => Promise<number>;
}

/** Runs `use` against a new service process, which is then stopped. */
export async function withService<Result>(
  config: ServiceConfig,
  use: (service: RunningService) => Promise<Result>,
): Promise<Result> {
  const worker = new Worker<ServiceConfig, ServiceOrder, number>('service', config);
  try {
    return await use({ port: await worker.ready<number>(), order: (order) => worker.ask(order) });
  } finally {
    await worker.stop();
  }
}

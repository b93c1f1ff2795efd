import { stoppingContract } from '../../core/test/outbound/stopping-contract';
import { ADAPTERS, underContract } from './client';

describe.each(ADAPTERS)("axios's %s adapter", (adapter) =>
  stoppingContract(underContract(adapter)),
);

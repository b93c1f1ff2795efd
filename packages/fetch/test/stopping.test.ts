import { stoppingContract } from '../../core/test/outbound/stopping-contract';
import { underContract } from './client';

stoppingContract(underContract('a URL'));

import http from 'node:http';
import https from 'node:https';
import {
  checkOptions,
  checkValue,
  integerFrom,
  LIMIT,
  OBJECT,
  type Rules,
} from '../support/options';
import { limitedAgent } from './limited-agent';

interface OwnOptions {
  /**
   * The limit on looking up a host and connecting to it.
   *
   * @default 2000
   */
  connectMs?: number;
  /**
   * The limit on the TLS handshake, from the moment of connecting.
   *
   * @default 2000
   */
  tlsMs?: number;
  /**
   * The limit on the wait from a request's last byte to the end of its response's headers.
   *
   * @default Infinity
   */
  responseHeaderMs?: number;
  /**
   * How long an unused connection is kept, unless the server's `Keep-Alive` header asks for less.
   * Keep it below the idle limit of whatever you call; a load balancer's is commonly 60 s.
   *
   * @default 50000
   */
  idleMs?: number;
  /**
   * How many unused connections are kept for each host and port.
   *
   * @default 64
   */
  maxIdlePerHost?: number;
}

/**
 * The options of {@link createAgents}. `Infinity` turns a limit off. Those of Node's agents, such
 * as `ca` and `maxSockets`, are passed on.
 */
export interface AgentsOptions extends OwnOptions, Omit<https.AgentOptions, 'maxFreeSockets'> {}

/** A pair of agents, under the names that axios's config gives them. */
export interface Agents {
  /** For `http:` URLs. */
  httpAgent: http.Agent;
  /** For `https:` URLs. */
  httpsAgent: https.Agent;
}

const DEFAULTS: Required<OwnOptions> = {
  connectMs: 2000,
  tlsMs: 2000,
  responseHeaderMs: Infinity,
  idleMs: 50_000,
  maxIdlePerHost: 64,
};

const RULES: Rules<OwnOptions> = {
  connectMs: LIMIT,
  tlsMs: LIMIT,
  responseHeaderMs: LIMIT,
  idleMs: LIMIT,
  maxIdlePerHost: integerFrom(1),
};

/**
 * Creates agents for axios and `node:http` that reuse connections and limit each phase of one. A
 * limit that runs out fails the request with a `ConnectionTimeoutError`.
 *
 * @example
 * const client = axios.create({ ...createAgents({ connectMs: 500 }) });
 */
export function createAgents(options: AgentsOptions = {}): Agents {
  checkValue('createAgents()', 'options', options, OBJECT);
  const own: Record<string, unknown> = {};
  const passed: Record<string, unknown> = { keepAlive: true };
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined) (isOursToCheck(name) ? own : passed)[name] = value;
  }
  const limits = { ...DEFAULTS, ...checkOptions<OwnOptions>('createAgents()', own, RULES) };
  const agentOptions: https.AgentOptions = { ...passed, maxFreeSockets: limits.maxIdlePerHost };
  return {
    httpAgent: limitedAgent(http.Agent, agentOptions, limits),
    httpsAgent: limitedAgent(https.Agent, agentOptions, limits),
  };
}

/** No option of Node's agents ends in `Ms`, so an unknown one that does is a misspelt limit. */
function isOursToCheck(name: string): boolean {
  return name.endsWith('Ms') || name === 'maxIdlePerHost' || name === 'maxFreeSockets';
}

export { type Agents, type AgentsOptions, createAgents } from './create-agents';
export { createServer, type ServerOptions } from './create-server';
export { type ConnectionPhase, ConnectionTimeoutError } from './errors';

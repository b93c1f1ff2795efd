import { mysql } from '../../mysql2/src/driver';
import { postgres } from '../../pg/src/driver';
import type { Driver } from '../../sql/src';

type Opening = (connection: object) => void;

export interface Backend {
  /** @param stream The `stream` of `dialectOptions`, with which tunnels and connectors make sockets. */
  readonly driver: (stream: unknown) => Driver<object>;
  /** A stand-in for the driver's module, which tells of each connection before it has sent a byte. */
  readonly announcing: (lib: object, opening: Opening) => object;
}

function standIn(lib: object, name: string, value: unknown): object {
  return Object.create(lib, { [name]: { value } }) as object;
}

export const BACKENDS: Partial<Record<string, Backend>> = {
  postgres: {
    driver: postgres,
    announcing(lib, opening) {
      const { Client } = lib as { Client: new (config: unknown) => object };
      class AnnouncedClient extends Client {
        constructor(config: unknown) {
          super(config);
          opening(this);
        }
      }
      return standIn(lib, 'Client', AnnouncedClient);
    },
  },
  mysql: {
    driver: mysql,
    announcing: (lib, opening) =>
      standIn(lib, 'createConnection', (config: unknown): object => {
        const connection = (lib as { createConnection(config: unknown): object }).createConnection(
          config,
        );
        opening(connection);
        return connection;
      }),
  },
};

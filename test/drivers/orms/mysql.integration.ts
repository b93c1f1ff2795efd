import { useMariadb } from '../../../packages/mysql2/test/support/mariadb';
import { mariadbServer } from '../../../packages/sql/test/contract';
import { ormsOn } from './orms';
import { type Entry, ormSuite } from './suite';

const server = mariadbServer(useMariadb(['max-connections=20']));
const recipe = (name: string) => require(`../../../packages/mysql2/test/recipes/${name}`);

const RECIPES: Record<string, Entry['recipe']> = {
  async Sequelize() {
    const { sequelize } = require('../../../packages/sequelize/test/recipes/sequelize');
    return [sequelize, () => sequelize.close()];
  },
  knex: async () => [recipe('knex').db, () => recipe('knex').pool.promise().end()],
  Kysely: async () => [recipe('kysely').db, () => recipe('kysely').db.destroy()],
  Drizzle: async () => [recipe('drizzle').db, () => recipe('drizzle').db.$client.end()],
  async TypeORM() {
    const db = await recipe('typeorm').connect();
    return [db, () => db.destroy()];
  },
};

for (const [name, orm] of Object.entries(ormsOn('mysql'))) {
  ormSuite(server, { name, orm, recipe: RECIPES[name] });
}

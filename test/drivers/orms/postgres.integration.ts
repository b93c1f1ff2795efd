import { usePostgres } from '../../../packages/pg/test/support/postgres';
import { useGeneratedClient } from '../../../packages/prisma/test/support/client';
import { postgresServer } from '../../../packages/sql/test/contract';
import { ormsOn, prismaFrom } from './orms';
import { type Entry, ormSuite } from './suite';

const server = postgresServer(usePostgres(['max_connections=20']));
const generated = useGeneratedClient();
const recipe = (name: string) => require(`../../../packages/pg/test/recipes/${name}`);

const RECIPES: Record<string, Entry['recipe']> = {
  async Sequelize() {
    const { sequelize } = require('../../../packages/sequelize/test/recipes/sequelize');
    return [sequelize, () => sequelize.close()];
  },
  knex: async () => [recipe('knex').db, () => recipe('knex').pool.end()],
  Drizzle: async () => [recipe('drizzle').db, () => recipe('drizzle').db.$client.end()],
  async TypeORM() {
    const db = await recipe('typeorm').connect();
    return [db, () => db.destroy()];
  },
  async Prisma() {
    // The recipe only declares the class.
    Object.assign(globalThis, { PrismaClient: generated.PrismaClient });
    const { prisma } = require('../../../packages/prisma/test/recipes/prisma');
    return [prisma, () => prisma.$disconnect()];
  },
};

const ORMS = { ...ormsOn('postgres'), Prisma: prismaFrom(generated) };

for (const [name, orm] of Object.entries(ORMS)) {
  ormSuite(server, { name, orm, recipe: RECIPES[name], prismaFolder: () => generated.folder });
}

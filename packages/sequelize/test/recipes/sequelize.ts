import { Sequelize } from 'sequelize';
import { deadlineSequelize } from 'timebound/sequelize';

// A URL that begins with postgres:// or mysql://.
export const sequelize = deadlineSequelize(new Sequelize(String(process.env.DATABASE_URL)));

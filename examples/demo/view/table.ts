import { styleText } from 'node:util';
import type { BySide } from '../protocol.ts';

export interface Figure extends BySide<string> {
  label: string;
}

export function table(figures: Figure[]): string[] {
  const row = ({ label, plain, timebound }: Figure): string =>
    label.padEnd(44) + plain.padStart(10) + timebound.padStart(12);
  const head = row({ label: '', plain: 'plain', timebound: 'timebound' });
  return [styleText('bold', head), ...figures.map(row)];
}

export function count(value: number): string {
  return Math.round(value).toLocaleString('en-US');
}

export function ms(value: number): string {
  return `${count(value)} ms`;
}

export function percent(share: number): string {
  return `${count(share * 100)}%`;
}

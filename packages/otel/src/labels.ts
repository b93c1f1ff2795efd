// A metric keeps one series for each combination of labels, for as long as the process lives. So
// every label that a caller's request or a URL can influence is drawn from a bounded set.

import type { Attributes } from '@opentelemetry/api';
import type { BudgetUse, TimeboundEvent } from '../../core/src';
import type { Bottleneck } from '../../core/src/telemetry';
import type { Settings } from './options';

/** OpenTelemetry's spelling for a value outside the known ones. */
const OTHER = '_OTHER';

const MAX_LABEL_LENGTH = 256;

const METHODS = new Set('CONNECT DELETE GET HEAD OPTIONS PATCH POST PUT QUERY TRACE'.split(' '));

/** The fields of events that can take only a few values. */
const ENUMERATED = new Set([
  'limit',
  'stage',
  'enforced',
  'reason',
  'cancelled',
  'header',
  'write',
]);

/** The first `size` names to be seen. It never forgets one, since its series would remain. */
class Vocabulary {
  private readonly names = new Set<string>();

  constructor(private readonly size: number) {}

  label(name: string): string {
    if (this.names.size < this.size && name.length <= MAX_LABEL_LENGTH) this.names.add(name);
    return this.names.has(name) ? name : OTHER;
  }
}

/** Chooses the labels of each measurement. */
export class Labels {
  private readonly services: Vocabulary;
  private readonly routes: Vocabulary;

  constructor({ maxServices, maxRoutes }: Settings) {
    this.services = new Vocabulary(maxServices);
    this.routes = new Vocabulary(maxRoutes);
  }

  ofBudget(budget: string, { service }: BudgetUse): Attributes {
    return { 'timebound.budget': budget, 'timebound.service': this.services.label(service) };
  }

  ofQueue({ kind, name }: Bottleneck): Attributes {
    return { 'timebound.queue': kind, 'timebound.service': this.services.label(name) };
  }

  ofEvent(event: TimeboundEvent): Attributes {
    const labels = 'path' in event ? this.ofRequest(event) : enumerated(event);
    if ('service' in event && event.service !== undefined) {
      labels['timebound.service'] = this.services.label(event.service);
    }
    return labels;
  }

  ofRequest(facts: { readonly method: string; readonly route?: string | undefined }): Attributes {
    const { method, route } = facts;
    const labels = enumerated(facts);
    labels['http.request.method'] = METHODS.has(method) ? method : OTHER;
    if (route !== undefined) labels['http.route'] = this.routes.label(route);
    return labels;
  }
}

function enumerated(fields: object): Attributes {
  const labels: Attributes = {};
  for (const [field, value] of Object.entries(fields) as [string, unknown][]) {
    if (ENUMERATED.has(field) && value !== undefined) labels[`timebound.${field}`] = value;
  }
  return labels;
}

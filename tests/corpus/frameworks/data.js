export async function getJson(address) {
  const reply = await fetch(address);
  if (!reply.ok) throw new Error(`${address} answered ${reply.status}`);
  return reply.json();
}

/** An endpoint that answers with `values` only after failing, on every page load anew. */
export const flaky = (failures, values) =>
  `/_/flaky?${new URLSearchParams({ key: crypto.randomUUID(), fail: failures, ...values })}`;

/** An endpoint whose `state` is "pending" at first, on every page load anew. */
export const job = (polls, values) =>
  `/_/job?${new URLSearchParams({ key: crypto.randomUUID(), pending: polls, ...values })}`;

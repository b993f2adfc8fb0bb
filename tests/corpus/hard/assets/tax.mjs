export const withTax = pence => Math.round(pence * 1.2);

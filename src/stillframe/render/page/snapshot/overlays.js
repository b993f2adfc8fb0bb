// Consent banners, chat launchers and timed pop-ups. Only a vendor's own container is named, never
// a word like "cookie": policies embed the same vendors' cookie tables as real content.

const CONSENT_IDS =
  "onetrust-consent-sdk onetrust-banner-sdk onetrust-pc-sdk ot-sdk-btn-floating CybotCookiebotDialog " +
  "CybotCookiebotDialogBodyUnderlay CookiebotWidget usercentrics-root usercentrics-cmp-ui didomi-host " +
  "qc-cmp2-container truste-consent-track consent_blackbar iubenda-cs-banner cmpbox cmpbox2 cmpwrapper " +
  "cookiescript_injected cookiescript_injected_wrapper cookiescript_badge cookie-law-info-bar " +
  "cookie-law-info-again cmplz-cookiebanner-container cmplz-manage-consent BorlabsCookieBox " +
  "axeptio_overlay tarteaucitronRoot hs-eu-cookie-confirmation cookie-information-template-wrapper " +
  "shopify-pc__banner termly-code-snippet-support transcend-consent-manager lanyard_root " +
  "moove_gdpr_cookie_info_bar ccc-overlay cookiefirst-root pandectes-banner";
const CONSENT_CLASSES =
  "osano-cm-window cky-consent-container cky-overlay cky-modal cky-btn-revisit-wrapper fc-consent-root " +
  "truste_overlay truste_box_overlay qc-cmp2-container cookiefirst-root evidon-banner";
const CONSENT_SHAPES = [
  "body > [id^=sp_message_container_]",
  ".cc-window[role=dialog]",
  "#klaro > .klaro",
  "#cc-main > .cm-wrapper",
];
const CHAT_IDS =
  "intercom-container intercom-frame hubspot-messages-iframe-container drift-widget-container " +
  "drift-frame-controller drift-frame-chat crisp-chatbox tidio-chat chat-widget-container fc_frame " +
  "beacon-container gorgias-chat-container zsiq_float olark-wrapper smartsupp-widget-container " +
  "chatwoot_live_chat_widget cw-bubble-holder";
const CHAT_CLASSES =
  "intercom-lightweight-app crisp-client woot-widget-holder woot--bubble-holder fb_customer_chat_bubble_pop_in " +
  "zEWidget-launcher embeddedServiceHelpButton";

const VENDOR_LOCK =
  /^(sp-message-open|didomi-popup-open(-ios)?|ot-overflow-hidden|cmplz-soft-cookiewall|cky-modal-open|disable--interaction)$/;
const SCROLL_LOCK =
  /(modal|popup|dialog|overlay)[-_]*(is-)?(open|active|shown)|no[-_]?scroll|scroll[-_]?(lock|disabled)|(lock|disable|stop|prevent)[-_]?scroll|locked$/i;

/**
 * @param {Draft} draft
 * @param {boolean} vendors Whether vendors' overlays go too, beside the pop-ups of the clock jump.
 */
function removeOverlays(draft, vendors) {
  let locked = false;
  for (const intruder of intruders()) {
    const copy = draft.copyOf(intruder);
    if (copy) dom.remove(copy);
    locked = true;
  }
  if (vendors) {
    const { consent, chat } = findOverlays();
    for (const overlay of [...consent, ...chat]) {
      const copy = draft.copyOf(overlay);
      if (copy && !dom.matches(copy, "html, body")) dom.remove(copy);
    }
    locked ||= consent.length > 0;
  }
  if (locked) for (const element of selectIn([draft.root], "html, body")) unlockScrolling(draft, element);
}

/** Looks in the live document, which has an index of its ids. */
function findOverlays() {
  /** @type {(ids: string, classes: string) => Element[]} */
  const find = (ids, classes) => {
    const found = [];
    for (const id of splitWords(ids)) {
      const element = dom.byId(document, id);
      if (element) found.push(element);
    }
    return found.concat(selectEach([document], splitWords(classes).map((name) => `.${name}`)));
  };
  return {
    consent: find(CONSENT_IDS, CONSENT_CLASSES).concat(selectEach([document], CONSENT_SHAPES)),
    chat: find(CHAT_IDS, CHAT_CLASSES),
  };
}

/**
 * @param {Draft} draft
 * @param {Element} copy The html or body element.
 */
function unlockScrolling(draft, copy) {
  const live = draft.originalOf(copy);
  if (!live) return;
  const { overflowY, position } = dom.computedStyle(live);
  const held = overflowY === "hidden" || overflowY === "clip" || position === "fixed";
  // An app that scrolls an inner pane hides the overflow for good, and has none to hide.
  const cutOff = held && live.scrollHeight > /** @type {Element} */ (draft.page.live).clientHeight;
  const classes = splitWords(dom.get(copy, "class"));
  const kept = classes.filter(
    (name) => !(VENDOR_LOCK.test(name) || (held && SCROLL_LOCK.test(name)) || (cutOff && /overflow/i.test(name))),
  );
  if (kept.length < classes.length) dom.set(copy, "class", kept.join(" "));
  dom.unset(copy, "data-scroll-locked");
  const { style } = /** @type {HTMLElement} */ (copy);
  const before = style.length;
  if (style.position === "fixed") for (const name of ["position", "inset", "width"]) style.removeProperty(name);
  if (/hidden|clip/.test(style.overflowY)) style.removeProperty("overflow");
  if (style.pointerEvents === "none") style.removeProperty("pointer-events");
  if (before && !style.length && dom.get(copy, "style") !== null) dom.unset(copy, "style");
}

document.title = import.meta.env.PRERENDER_MODE;

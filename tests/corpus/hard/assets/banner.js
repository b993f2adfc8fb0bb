document.write(`<p>Written by ${document.currentScript.dataset.from}</p>`);

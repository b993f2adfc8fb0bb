import { createElement, useEffect, useState } from "react";
import { createRoot } from "react-dom/client";

function Product() {
  const [product, setProduct] = useState(() => window.prerenderedData?.("/product.json"));
  useEffect(() => void fetch("/product.json").then(async (reply) => setProduct(await reply.json())), []);
  return product ? createElement("h1", null, product.name) : createElement("p", null, "Loading");
}

createRoot(document.getElementById("root")).render(createElement(Product));

import re


def test_pages_show_results_by_place_and_keep_text_as_text(service):
    markup = "<script>alert(1)</script>"
    job = service.check(
        op="square",
        inputs={"x": [2]},
        recorded={markup: {"out": [5]}},
        places=["xpu"],
        name=markup,
        labels={"suite": "pages", markup: markup},
    )
    listing = service.http.get("/?label=suite=pages").text
    assert f'href="/jobs/{job["id"]}"' in listing
    assert re.search(r"xpu \(emulated\) <span[^>]*>pass<", listing)
    page = service.http.get(f"/jobs/{job['id']}").text
    assert "got 5, want 4" in page
    for html in (listing, page):
        assert "&lt;script&gt;" in html
        assert "<script" not in html


def test_pages_and_api_docs_load_nothing_from_elsewhere(service):
    for page in ("/", "/docs"):
        assets = re.findall(r'<(?:script|link)[^>]* (?:src|href)="(?!data:)([^"]+)"', service.http.get(page).text)
        assert assets
        assert all(asset.startswith("/") and service.http.get(asset).status_code == 200 for asset in assets)


def test_the_openapi_document_describes_the_job(service):
    response = service.http.get("/openapi.json")
    schemas = response.json()["components"]["schemas"]
    assert "no_grad_set" in schemas["Job"]["properties"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', response.text)) <= set(schemas)

import re


def test_pages_and_api_docs_load_nothing_from_elsewhere(service):
    for page in ("/", "/docs"):
        assets = re.findall(r'<(?:script|link)[^>]* (?:src|href)="(?!data:)([^"]+)"', service.http.get(page).text)
        assert assets
        assert all(asset.startswith("/") and service.http.get(asset).status_code == 200 for asset in assets)


def test_the_openapi_document_describes_the_requests(service):
    response = service.http.get("/openapi.json")
    schemas = response.json()["components"]["schemas"]
    assert "no_grad_set" in schemas["Job"]["properties"]
    assert "effort" in schemas["Sweep"]["properties"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', response.text)) <= set(schemas)

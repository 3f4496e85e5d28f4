apiVersion: tomcatoperator.io/v1
kind: Tomcat
metadata:
  name: shop
spec:
  version: 10
  replicas: 2
---
apiVersion: tomcatoperator.io/v1
kind: Webapp
metadata:
  name: storefront
spec:
  tomcat: shop
  url: https://example.com/storefront.war
  contextPath: store
---
# This one waits, until there is a Tomcat named office.
apiVersion: tomcatoperator.io/v1
kind: Webapp
metadata:
  name: payroll
spec:
  tomcat: office
  url: https://example.com/payroll.war
  contextPath: payroll
